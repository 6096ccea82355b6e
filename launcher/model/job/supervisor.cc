#include "launcher/model/job/supervisor.h"

#include <fmt/format.h>

#include <csignal>
#include <string>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"

namespace dslaunch {

Supervisor::Supervisor(const JobPolicy& policy, action::List& actions, Attempt number,
                       std::vector<Member> members, Clock::time_point now)
    : policy_(&policy),
      actions_(&actions),
      state_(number, std::move(members), now),
      now_(now),
      last_activity_(now) {
  actions_->emplace_back(action::StartRanks{.attempt = number, .members = state_.Members()});
}

Supervisor::Overdue Supervisor::AdvanceTo(Clock::time_point now, Clock::time_point awake_since) {
  now_ = now;
  last_activity_ = std::max(last_activity_, awake_since);
  if (const auto deadline = Deadline(); !deadline || now < *deadline) return Overdue::kNothing;
  switch (phase_) {
    case Phase::kRunning:
      if (state_.HasSucceeded()) return Overdue::kBackgroundWork;
      OnSilence();
      break;
    case Phase::kAwaitingCulprit:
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
  if (state_.HasSucceeded()) return last_activity_ + policy_->background_timeout;
  if (has_hinted_) return std::nullopt;
  return last_activity_ + policy_->hang_timeout.value_or(kSilenceHint);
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
  if (phase_ != Phase::kReadingStacks) return;
  state_.ExplainHang(read.has_odd_rank() ? std::optional(read.odd_rank()) : std::nullopt,
                     read.text());
  Stop(SIGTERM);
}

void Supervisor::Suspect(Failure failure, Blame blame) {
  if (is_cancelled_ && !state_.Cause()) return;
  const Clock::time_point useful_until = failure.is_of_node ? last_activity_ : now_;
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
  const bool wants_last_lines = phase_ == Phase::kAwaitingCulprit && !state_.HasSureCause();
  if (signal == SIGKILL) {
    Enter(Phase::kKilling, kUnkillableAfter);
  } else {
    Enter(Phase::kStopping, policy_->shutdown_timeout);
  }
  actions_->emplace_back(action::StopRanks{
      .nodes = state_.BusyNodes(), .signal = signal, .wants_last_lines = wants_last_lines});
}

void Supervisor::OnRankEnded(NodeId node, const v1::RankEnded& end) {
  if (!state_.RecordEnd(node, end, now_)) return;
  const v1::RankReport& rank = state_.Ranks()[end.rank()];
  if (rank.state() == v1::RankReport::FAILED) {
    Suspect(RankFailure(rank, end), BlameOf(end));
  } else if (rank.state() == v1::RankReport::SUCCEEDED) {
    if (phase_ == Phase::kRunning) last_activity_ = now_;
  } else if (WasAlreadyFailing(end, state_.BlameOfCause())) {
    Suspect(UnfinishedFailure(rank, end), Blame::kOwn);
  }
}

void Supervisor::OnActivity(NodeId node, const v1::Activity& activity) {
  if (phase_ == Phase::kRunning && !state_.HasSucceeded()) last_activity_ = now_;
  for (const auto& [rank, progress] : activity.progress()) {
    state_.RecordProgress(node, rank, progress, now_);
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

void Supervisor::OnSilence() {
  if (!policy_->hang_timeout) {
    has_hinted_ = true;
    actions_->emplace_back(action::HintAtSilence{kSilenceHint});
    return;
  }
  const std::string text =
      fmt::format("hung: no rank has printed or reported progress for {} (--hang-timeout)",
                  FormatDuration(*policy_->hang_timeout));
  state_.Suspect(MakeFailure(v1::Cause::HANG, exit_status::kTimeout, text), Blame::kUnclear,
                 last_activity_);
  actions_->emplace_back(action::Warn{"the job looks hung; reading its stacks"});
  Enter(Phase::kReadingStacks, kStacksWait);
  actions_->emplace_back(action::ReadStacks{state_.Number()});
}

void Supervisor::Enter(Phase phase, Duration at_most) {
  phase_ = phase;
  phase_ends_at_ = now_ + at_most;
}

}  // namespace dslaunch
