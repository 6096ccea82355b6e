// The half of Job that gets from a failure to a restart or the end.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/job/job.h"

namespace dslaunch {

void Job::OnRankEnded(Attempt attempt, NodeId node, const v1::RankEnded& end) {
  if (!IsCurrent(attempt) || !attempt_->RecordEnd(node, end, now_)) return;
  const v1::RankReport& rank = attempt_->Ranks()[end.rank()];
  if (rank.state() == v1::RankReport::FAILED) {
    Suspect(RankFailure(rank, end), BlameOf(end));
  } else if (rank.state() == v1::RankReport::SUCCEEDED) {
    if (phase_ == Phase::kRunning) last_activity_ = now_;
  } else if (WasAlreadyFailing(end, attempt_->BlameOfCause())) {
    Suspect(UnfinishedFailure(rank, end), Blame::kOwn);
  }
}

void Job::OnNodeInterrupted(NodeId node, const std::string& host, int signal, bool by_user) {
  if (phase_ == Phase::kFinished) return;
  if (by_user && !policy_.outlives_nodes) {
    Cancel("dslaunch on " + host, signal);
    return;
  }
  const NodeFault fault{.host = host,
                        .reason = "its agent was sent " + SignalName(signal),
                        .exit_code = exit_status::kLauncher,
                        .is_lost = true};
  if (!HasRanks() || !attempt_->IsBusy(node)) {
    OnNodeFaults({{node, fault}});
    if (!attempt_ && phase_ != Phase::kFinished) actions_.emplace_back(action::DropNode{node});
  } else if (seating_.MarkFaulty(node, fault)) {
    leaving_.insert(node);
    Failure failure = NodeFailure(fault);
    failure.outside_signal = signal;
    Suspect(std::move(failure), Blame::kOwn);
  }
}

void Job::OnStacksRead(Attempt attempt, std::optional<Rank> odd_rank, const std::string& text) {
  if (!IsCurrent(attempt) || phase_ != Phase::kReadingStacks) return;
  attempt_->ExplainHang(odd_rank, text);
  Stop(SIGTERM);
}

void Job::OnNodeIdle(Attempt attempt, NodeId node) {
  if (!IsCurrent(attempt)) return;
  attempt_->RecordIdle(node);
  ConcludeIfOver();
}

void Job::OnOutputEnd(Attempt attempt, NodeId node) {
  if (!IsCurrent(attempt)) return;
  attempt_->RecordOutputEnd(node);
  ConcludeIfOver();
}

void Job::OnStopSignal(int signal) { Cancel("dslaunch", signal); }

void Job::Abort(const Failure& failure) { Decide(failure, SIGTERM); }

void Job::OnPhaseDeadline() {
  switch (phase_) {
    case Phase::kGathering:
      Gather();
      break;
    case Phase::kRunning:
      if (attempt_->HasSucceeded()) {
        GiveUpOnBackgroundWork();
      } else {
        OnSilence();
      }
      break;
    case Phase::kAwaitingCulprit:
    case Phase::kReadingStacks:
      Stop(SIGTERM);
      break;
    case Phase::kStopping:
      Say(fmt::format("killing what still runs after {} (--shutdown-timeout)",
                      FormatDuration(policy_.shutdown_timeout)),
          /*is_warning=*/true);
      Stop(SIGKILL);
      break;
    case Phase::kKilling:
      GiveUpOnUnkillable();
      break;
    case Phase::kMeeting:
    case Phase::kFinished:
      break;
  }
}

void Job::OnSilence() {
  if (!policy_.hang_timeout) {
    has_hinted_ = true;
    actions_.emplace_back(action::HintAtSilence{kSilenceHint});
    return;
  }
  const std::string text =
      fmt::format("hung: no rank has printed or reported progress for {} (--hang-timeout)",
                  FormatDuration(*policy_.hang_timeout));
  attempt_->Suspect(MakeFailure(v1::Cause::HANG, exit_status::kTimeout, text), Blame::kUnclear,
                    last_activity_);
  Say("the job looks hung; reading its stacks", /*is_warning=*/true);
  Enter(Phase::kReadingStacks, now_ + kStacksWait);
  actions_.emplace_back(action::ReadStacks{attempt_->Number()});
}

void Job::GiveUpOnBackgroundWork() {
  Abort(MakeFailure(
      v1::Cause::TIMEOUT, exit_status::kTimeout,
      fmt::format("background work was still going on {} after the ranks had succeeded "
                  "(--background-timeout)\nGive it longer, or have the script stop what never ends "
                  "by itself, such as a monitor.",
                  FormatDuration(policy_.background_timeout))));
}

void Job::Suspect(Failure failure, Blame blame) {
  // What fails while the job is being cancelled does so because of that.
  if (verdict_ && !attempt_->Cause()) return;
  const Clock::time_point useful_until = failure.is_of_node ? last_activity_ : now_;
  failure.noticed_at = now_;
  attempt_->Suspect(std::move(failure), blame, useful_until);
  if (phase_ >= Phase::kStopping) return;
  if (blame == Blame::kOwn) {
    Stop(SIGTERM);
  } else if (phase_ == Phase::kRunning) {
    Enter(Phase::kAwaitingCulprit, now_ + kCulpritWait);
  }
}

void Job::Cancel(const std::string& who, int signal) {
  if (phase_ == Phase::kFinished) return;
  const StopSignals::Meaning meaning = stop_signals_.Add(signal, now_);
  if (meaning == StopSignals::Meaning::kImpatient && phase_ == Phase::kStopping) Stop(SIGKILL);
  if (meaning != StopSignals::Meaning::kFirst) return;
  // The same request may merely have reached a rank or an agent before it reached us.
  const bool came_late = !verdict_ && HasRanks() && attempt_->Cause() &&
                         attempt_->Cause()->outside_signal == signal &&
                         now_ - attempt_->Cause()->noticed_at < kSameRequest;
  if (came_late) attempt_->ForgetCause();
  // SIGPIPE stands for a joined node's closed stdout, and would not stop Python.
  Decide(Cancellation(who, signal), signal == SIGPIPE ? SIGTERM : signal);
  if (signal == SIGINT && phase_ == Phase::kStopping) {
    Say("stopping the ranks; press Ctrl-C again to kill them");
  }
}

void Job::Decide(const Failure& verdict, int signal) {
  if (verdict_ && !later_verdict_) later_verdict_ = verdict;
  if (phase_ == Phase::kFinished || verdict_) return;
  // A failure that was already ending the job stays its cause.
  if (HasRanks() && attempt_->Cause() && !WouldRestart()) attempt_->MakeCauseFinal();
  verdict_ = verdict;
  if (!HasRanks()) {
    Finish();
  } else if (phase_ < Phase::kStopping) {
    Stop(signal);
  }
}

void Job::Stop(int signal) {
  const bool wants_last_lines = phase_ == Phase::kAwaitingCulprit && !attempt_->HasSureCause();
  if (signal == SIGKILL) {
    Enter(Phase::kKilling, now_ + kUnkillableAfter);
  } else {
    Enter(Phase::kStopping, now_ + policy_.shutdown_timeout);
  }
  actions_.emplace_back(action::StopRanks{.attempt = attempt_->Number(),
                                          .nodes = attempt_->BusyNodes(),
                                          .signal = signal,
                                          .wants_last_lines = wants_last_lines});
}

void Job::GiveUpOnUnkillable() {
  std::vector<std::string> hosts;
  for (const Member& member : attempt_->Members()) {
    if (!attempt_->IsBusy(member.node)) continue;
    hosts.push_back(member.host);
    attempt_->RecordLoss(member.node, now_);
    // Whatever is stuck there can never run again, so a restart elsewhere is safe.
    seating_.MarkFaulty(member.node, {.host = member.host,
                                      .reason = "its processes outlived SIGKILL",
                                      .exit_code = exit_status::kLauncher});
    leaving_.insert(member.node);
  }
  Say(fmt::format("processes on {} have outlived SIGKILL by {}; look for a hung disk or GPU "
                  "driver there",
                  ListHosts(hosts, 8), FormatDuration(kUnkillableAfter)),
      /*is_warning=*/true);
  // Unless the order never arrived; then only a lease that has run out is proof.
  not_before_ = std::max(not_before_, now_ + policy_.lease);
  ConcludeIfOver();
}

bool Job::WouldRestart() const {
  return budget_.Allows(*attempt_->Cause()) &&
         (policy_.is_open || seating_.AwaitsAny() || seating_.ReadyCount() >= policy_.min_nodes);
}

void Job::ConcludeIfOver() {
  if (!attempt_->IsOver()) return;
  const std::optional<Failure> suspected = attempt_->Cause();
  attempt_->Conclude(/*was_cancelled=*/verdict_.has_value(), now_);
  if (suspected && suspected->is_of_node && !attempt_->Cause()) {
    Say(suspected->cause.message() + "; its ranks had succeeded, but output may be missing",
        /*is_warning=*/true);
  }
  if (verdict_ && verdict_->cause.kind() == v1::Cause::TIMEOUT && attempt_->IsCompleteSuccess()) {
    verdict_ = later_verdict_;
  }
  if (verdict_) verdict_->AddLine(attempt_->DescribeSetbacks());
  history_.push_back(attempt_->MakeReport(now_));
  const std::optional<Failure>& cause = attempt_->Cause();
  if (verdict_ && !cause) {
    *history_.back().mutable_cause() = verdict_->cause;
    history_.back().set_exit_code(verdict_->exit_code);
  }
  if (!cause || (verdict_ && !attempt_->IsCauseFinal())) {
    Finish();
  } else if (!verdict_ && WouldRestart()) {
    Restart(*cause);
  } else if (!verdict_ && budget_.Allows(*cause)) {
    Enter(Phase::kGathering);
    GiveUpGathering();
  } else {
    verdict_ = cause;
    verdict_->AddLine(budget_.DescribeRefusal(*cause));
    Finish();
  }
}

void Job::Restart(const Failure& failure) {
  for (const NodeId node : std::exchange(leaving_, {})) {
    actions_.emplace_back(action::DropNode{node});
  }
  const std::optional<NodeId> culprit = failure.cause.has_rank()
                                            ? std::optional(attempt_->NodeOf(failure.cause.rank()))
                                            : std::nullopt;
  if (std::exchange(last_culprit_, culprit) == culprit && culprit) seating_.Demote(*culprit);

  const Duration pause = budget_.Spend(failure, attempt_->Lasted(now_));
  not_before_ = std::max(not_before_, now_ + pause);
  std::string next = budget_.DescribeRestart(failure);
  if (seating_.ReadyCount() < policy_.min_nodes) {
    next += ", once another node joins";
  } else if (not_before_ > now_) {
    next +=
        fmt::format(" in {}{}", FormatDuration(std::chrono::ceil<Duration>(not_before_ - now_)),
                    not_before_ > now_ + pause ? ", when the lost node's lease has run out" : "");
  }
  actions_.emplace_back(
      action::AnnounceRestart{.attempt = history_.back(), .next = std::move(next)});
  gathering_since_ = now_;
  Gather();
}

void Job::Finish() {
  Enter(Phase::kFinished);
  actions_.emplace_back(action::Finish{});
}

}  // namespace dslaunch
