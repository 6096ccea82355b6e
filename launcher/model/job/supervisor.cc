#include "launcher/model/job/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <string>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/job/hang_limit.h"

namespace dslaunch {
namespace {

Failure Hang(const std::string& text) {
  return MakeFailure(v1::Cause::HANG, exit_status::kTimeout, text);
}

}  // namespace

Supervisor::Supervisor(const JobPolicy& policy, action::List& actions, Hindsight& hindsight,
                       Attempt number, std::vector<Member> members, Clock::time_point now)
    : policy_(&policy),
      actions_(&actions),
      hindsight_(&hindsight),
      state_(number, std::move(members), now),
      now_(now),
      rhythm_(now),
      stalls_(rhythm_, static_cast<std::uint32_t>(state_.Ranks().size()),
              policy.hang_timeout.value_or(kSilenceHint) / 2) {
  actions_->emplace_back(action::StartRanks{.attempt = number, .members = state_.Members()});
}

Supervisor::Overdue Supervisor::AdvanceTo(Clock::time_point now, Clock::time_point awake_since) {
  now_ = now;
  rhythm_.Excuse(awake_since);
  CatchUpWithRhythm();
  if (hindsight_->findings.has_silence()) {
    OnSilence(hindsight_->findings.silence());
    return Overdue::kNothing;
  }
  if (const auto deadline = Deadline(); !deadline || now < *deadline) return Overdue::kNothing;
  switch (phase_) {
    case Phase::kRunning:
      if (state_.HasSucceeded()) return Overdue::kBackgroundWork;
      if (!hindsight_->is_replay) Watch();
      break;
    case Phase::kAwaitingCulprit:
      if (HasOnlyVictims()) {
        ReadStacks(v1::Survey::STACKS);
      } else {
        Stop(SIGTERM);
      }
      break;
    case Phase::kReadingStacks:
      Stop(SIGTERM);
      break;
    case Phase::kStopping:
      actions_->emplace_back(
          action::Warn{fmt::format("killing what still runs after {} (--shutdown-timeout)",
                                   FormatDuration(policy_->shutdown_timeout))});
      Stop(SIGKILL);
      break;
    case Phase::kKilling:
      return Overdue::kKilledProcesses;
  }
  return Overdue::kNothing;
}

std::optional<Clock::time_point> Supervisor::Deadline() const {
  if (phase_ != Phase::kRunning) return phase_ends_at_;
  if (state_.HasSucceeded()) return rhythm_.LastSign() + policy_->background_timeout;
  std::optional<Clock::time_point> deadline = stalls_.NextLook();
  const auto also = [&](Clock::time_point time) {
    deadline = std::min(deadline.value_or(time), time);
  };
  if (const auto limit = FindHangLimit(*policy_, rhythm_, stalls_)) {
    also(limit->End());
  } else if (!has_hinted_) {
    also(rhythm_.LastSign() + kSilenceHint);
  }
  return deadline;
}

void Supervisor::OnNodeSaid(NodeId node, const v1::FromAgent& message) {
  if (message.has_rank_started()) state_.RecordStart(node, message.rank_started(), now_);
  if (message.has_rank_ended()) OnRankEnded(node, message.rank_ended());
  if (message.has_activity()) OnActivity(node, message.activity());
  if (message.has_remark()) OnRemark(node, message.remark());
  if (message.has_idle()) state_.RecordIdle(node);
  if (message.has_output_end()) state_.RecordOutputEnd(node);
}

void Supervisor::OnStacksRead(const event::Event::StacksRead& read) {
  if (read.kind() == v1::Survey::GLANCE) {
    if (phase_ == Phase::kRunning && !hindsight_->is_replay) OnGlance(read.found());
    if (hindsight_->findings.has_deadlock()) OnDeadlock(hindsight_->findings.deadlock());
    return;
  }
  if (phase_ != Phase::kReadingStacks) return;
  if (HasOnlyVictims()) {
    inquest_.See(read.found());
  } else if (Failure hang = *state_.Cause(); hang.cause.kind() == v1::Cause::HANG) {
    Attribute(hang, JudgeStacks(state_.EvidenceFrom(read.found())), state_);
    state_.Restate(std::move(hang));
  }
  Stop(SIGTERM);
}

void Supervisor::Suspect(Failure failure, Blame blame) {
  if (is_cancelled_ && !state_.Cause()) return;
  const Clock::time_point useful_until = failure.is_of_node ? rhythm_.LastSign() : now_;
  const bool is_final = blame == Blame::kOwn || failure.cause.kind() == v1::Cause::RESIZE;
  failure.noticed_at = now_;
  state_.Suspect(std::move(failure), blame, useful_until);
  if (phase_ >= Phase::kStopping) return;
  if (is_final) {
    Stop(SIGTERM);
  } else if (phase_ == Phase::kRunning) {
    Enter(Phase::kAwaitingCulprit, kCulpritWait);
  }
}

void Supervisor::Cancel(int signal) {
  is_cancelled_ = true;
  if (phase_ < Phase::kStopping) Stop(signal);
}

void Supervisor::Stop(int signal) {
  const bool wants_last_lines =
      !state_.HasSureCause() &&
      (phase_ == Phase::kAwaitingCulprit || (phase_ == Phase::kReadingStacks && HasOnlyVictims()));
  if (signal == SIGKILL) {
    Enter(Phase::kKilling, kUnkillableAfter);
  } else {
    Enter(Phase::kStopping, policy_->shutdown_timeout);
  }
  actions_->emplace_back(action::StopRanks{
      .nodes = state_.BusyNodes(), .signal = signal, .wants_last_lines = wants_last_lines});
}

void Supervisor::Conclude(bool was_debugged) {
  if (HasOnlyVictims()) {
    Failure failure = inquest_.Conclude(state_, stalls_.Latest());
    if (hindsight_->is_replay) failure.cause = hindsight_->findings.inquest();
    *hindsight_->findings.mutable_inquest() = failure.cause;
    failure.is_at_breakpoint = was_debugged && failure.cause.kind() == v1::Cause::HANG;
    if (failure.is_at_breakpoint) {
      failure.AddLine(
          "PyTorch's own timeout ran out while a rank was in the debugger, so the job is not "
          "restarted. Raise `timeout` in init_process_group, or use "
          "torch.distributed.breakpoint().");
    }
    state_.Restate(std::move(failure));
  }
  state_.Conclude(is_cancelled_, now_);
}

void Supervisor::OnRankEnded(NodeId node, const v1::RankEnded& end) {
  if (!state_.RecordEnd(node, end, now_)) return;
  const v1::RankReport& rank = state_.Ranks()[end.rank()];
  if (rank.state() != v1::RankReport::SUCCEEDED) inquest_.Hear(end);
  if (rank.state() == v1::RankReport::FAILED) {
    Suspect(RankFailure(rank, end), BlameOf(end));
  } else if (rank.state() == v1::RankReport::SUCCEEDED) {
    if (phase_ == Phase::kRunning) rhythm_.NoteRankFinished(now_);
  } else if (WasAlreadyFailing(end, state_.BlameOfCause())) {
    Suspect(UnfinishedFailure(rank, end), Blame::kOwn);
  } else if (state_.Cause() && !state_.HasSureCause()) {
    if (auto fault = TraceToNode(*state_.Cause(), rank, end))
      Suspect(std::move(*fault), Blame::kOwn);
  }
}

void Supervisor::OnActivity(NodeId node, const v1::Activity& activity) {
  if (phase_ == Phase::kRunning && !state_.HasSucceeded()) rhythm_.Note(activity, now_);
  CatchUpWithRhythm();
  for (const auto& [rank, progress] : activity.progress()) {
    state_.RecordProgress(node, rank, progress);
  }
}

void Supervisor::OnRemark(NodeId node, const v1::Remark& remark) {
  if (!state_.HasProcesses(node)) return;
  const std::string& host = state_.HostOf(node);
  std::string text;
  if (remark.has_work_awaited()) {
    state_.RecordWork(node, remark.work_awaited());
    text = fmt::format("waiting for background work on {}: {} (--background-timeout is {})", host,
                       remark.work_awaited(), FormatDuration(policy_->background_timeout));
  } else if (remark.has_idle_helpers()) {
    state_.RecordWork(node, "");
    text = fmt::format("ending what the ranks left idle on {}: {}", host, remark.idle_helpers());
  } else if (remark.has_held_signal()) {
    text = fmt::format("holding {} on {} until the ranks have a handler for it",
                       SignalName(remark.held_signal()), host);
  } else if (remark.has_work_cut_short()) {
    state_.RecordWorkCutShort(node, remark.work_cut_short());
  } else if (remark.has_stalled_keeper()) {
    state_.RecordSetback(
        fmt::format("dslaunch's keeper process on {} {}.", host, remark.stalled_keeper()));
  }
  // The nodes of a large job all say the same.
  constexpr std::size_t kMostNodes = 4;
  std::set<NodeId>& said = remarks_said_[remark.body_case()];
  if (!text.empty() && said.size() < kMostNodes && said.insert(node).second) {
    actions_->emplace_back(action::Say{std::move(text)});
  }
}

void Supervisor::Watch() {
  const auto limit = FindHangLimit(*policy_, rhythm_, stalls_);
  if (limit && now_ >= limit->End()) {
    *hindsight_->findings.mutable_silence() = Hang(limit->Describe()).cause;
    OnSilence(hindsight_->findings.silence());
    return;
  }
  if (!limit && !has_hinted_ && now_ >= rhythm_.LastSign() + kSilenceHint) {
    has_hinted_ = true;
    actions_->emplace_back(action::HintAtSilence{kSilenceHint});
  }
  if (const auto look = stalls_.NextLook(); look && now_ >= *look) {
    stalls_.BeginLook();
    actions_->emplace_back(action::ReadStacks{state_.Number(), v1::Survey::GLANCE});
  }
}

void Supervisor::OnGlance(const v1::Surveyed& found) {
  const StallWatch::Outcome outcome = stalls_.EndLook(state_.EvidenceFrom(found), now_);
  if (outcome == StallWatch::Outcome::kNothingNew) return;
  const Diagnosis& diagnosis = *stalls_.Latest();
  const std::string stalled =
      FormatDuration(std::chrono::round<std::chrono::seconds>(now_ - rhythm_.LastBeat()));
  if (outcome == StallWatch::Outcome::kHopeless) {
    Failure hang = Hang("hung: the ranks cannot go on");
    Attribute(hang, diagnosis, state_);
    *hindsight_->findings.mutable_deadlock() = hang.cause;
  } else if (outcome == StallWatch::Outcome::kHung) {
    has_hinted_ = true;
    actions_->emplace_back(action::AnnounceStall{fmt::format(
        "the job has stood still for {}: {}{}", stalled, diagnosis.text,
        policy_->hang_timeout ? "" : "\nIt is left running; --hang-timeout would end it.")});
  } else {
    actions_->emplace_back(action::Say{
        fmt::format("ranks have waited {} for others that seem to be at work: {}\nPyTorch gives up "
                    "after the process group's timeout, which for NCCL is 10 min by default.",
                    stalled, diagnosis.finding.sentence)});
  }
}

void Supervisor::CatchUpWithRhythm() {
  if (const auto lasted = stalls_.CatchUp()) {
    const auto rounded = std::chrono::round<std::chrono::seconds>(*lasted);
    actions_->emplace_back(action::Say{"the job goes on, after " + FormatDuration(rounded)});
  }
}

void Supervisor::OnSilence(const v1::Cause& cause) {
  SuspectHang(cause);
  actions_->emplace_back(action::AnnounceStall{"the job looks hung; reading its stacks"});
  ReadStacks(v1::Survey::LAST_STACKS);
}

void Supervisor::OnDeadlock(const v1::Cause& cause) {
  SuspectHang(cause);
  Stop(SIGTERM);
}

void Supervisor::SuspectHang(const v1::Cause& cause) {
  state_.Suspect({.cause = cause, .exit_code = exit_status::kTimeout}, Blame::kUnclear,
                 rhythm_.LastBeat());
}

void Supervisor::ReadStacks(v1::Survey::Kind kind) {
  Enter(Phase::kReadingStacks, kStacksWait);
  actions_->emplace_back(action::ReadStacks{state_.Number(), kind});
}

void Supervisor::Enter(Phase phase, Duration at_most) {
  phase_ = phase;
  phase_ends_at_ = now_ + at_most;
}

}  // namespace dslaunch
