// The half of Job that gets from nodes to a running attempt.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/job/job.h"
#include "launcher/model/placement/limits.h"

namespace dslaunch {

void Job::OnNodeReady(NodeId node, const std::string& host, std::uint32_t rank_count,
                      std::optional<std::uint32_t> wanted_seat) {
  if (phase_ == Phase::kFinished || !seating_.MarkReady(node, host, rank_count, wanted_seat))
    return;
  if (phase_ == Phase::kGathering) {
    Gather();
  } else if (phase_ == Phase::kRunning && seating_.CanGrow() && !attempt_->HasSuccesses()) {
    attempt_->Suspect(MakeFailure(v1::Cause::RESIZE, 0, fmt::format("node {} joined", host)),
                      Blame::kUnclear, now_);
    Stop(SIGTERM);
  }
}

void Job::OnNodeFaults(const std::map<NodeId, NodeFault>& faults) {
  if (phase_ == Phase::kFinished) return;
  for (const auto& [node, fault] : faults) RecordFault(node, fault);
  if (phase_ == Phase::kGathering) Gather();
  if (HasRanks()) ConcludeIfOver();
}

void Job::RecordFault(NodeId node, const NodeFault& fault) {
  const bool is_news = seating_.MarkFaulty(node, fault) || leaving_.erase(node) > 0;
  if (!is_news) return;
  // Before the first attempt it is kept, to be told how the job ends.
  if (attempt_) actions_.emplace_back(action::DropNode{node});
  if (HasRanks() && attempt_->IsBusy(node)) {
    if (attempt_->HasProcesses(node)) not_before_ = std::max(not_before_, fault.ranks_gone_at);
    attempt_->RecordLoss(node, now_);
    Suspect(NodeFailure(fault), Blame::kOwn);
    return;
  }
  if (attempt_) Say(NodeFailure(fault).cause.message(), /*is_warning=*/true);
  if (phase_ == Phase::kMeeting && seating_.IsSeated(node)) Enter(Phase::kGathering);
}

void Job::Gather() {
  Enter(Phase::kGathering);
  if (seating_.ReadyCount() < policy_.min_nodes) {
    enough_nodes_since_.reset();
    // Even after a fault the rest are awaited, so that the user learns of every bad node at once.
    if (seating_.AwaitsAny()) return;
    const Clock::time_point patience = gathering_since_ + policy_.start_timeout;
    if (policy_.is_open && now_ < patience &&
        (attempt_ ||
         std::ranges::all_of(seating_.Faults(), [](auto& f) { return f.second.is_lost; }))) {
      Enter(Phase::kGathering, patience);
    } else {
      GiveUpGathering();
    }
    return;
  }

  if (!enough_nodes_since_) enough_nodes_since_ = now_;
  Clock::time_point start = not_before_;
  const bool more_may_come = policy_.is_open || seating_.AwaitsAny();
  if (!attempt_ && more_may_come && !seating_.HasFirstChoice()) {
    start = *enough_nodes_since_ + policy_.last_call;
  }
  if (now_ < start) {
    Enter(Phase::kGathering, start);
  } else {
    Meet();
  }
}

void Job::Meet() {
  meeting_ = seating_.Assign();
  std::uint64_t world_size = 0;
  for (const Member& member : meeting_) world_size += member.rank_count;
  if (world_size > kMaxRanks) {
    Abort(MakeFailure(
        v1::Cause::USAGE, exit_status::kUsage,
        fmt::format("the nodes add up to {} ranks; the limit is {}", world_size, kMaxRanks)));
    return;
  }
  Enter(Phase::kMeeting);
  actions_.emplace_back(action::FindRendezvous{.search = ++search_, .members = meeting_});
}

void Job::OnRendezvousFound(std::uint64_t search) {
  if (phase_ != Phase::kMeeting || search != search_) return;
  if (seating_.CanGrow()) {
    Meet();
    return;
  }
  if (attempt_) {
    history_.back().set_lost_seconds(Seconds(now_ - attempt_->UsefulUntil()));
    const std::string change = DescribeChange(attempt_->Members(), meeting_);
    Say(fmt::format("starting attempt {}{}", attempt_->Number() + 1, change));
  } else {
    for (const auto& [node, fault] : seating_.Faults()) {
      Say(fmt::format("starting without {}: {}", fault.host, fault.reason), /*is_warning=*/true);
      actions_.emplace_back(action::DropNode{node});
    }
  }
  const Attempt number = attempt_ ? attempt_->Number() + 1 : 1;
  attempt_.emplace(number, meeting_, now_);
  last_activity_ = now_;
  remarks_said_.clear();
  Enter(Phase::kRunning);
  actions_.emplace_back(action::StartRanks{.attempt = number, .members = meeting_});
}

void Job::GiveUpGathering() {
  if (!attempt_) {
    Abort(StartFailure(seating_.Faults(), seating_.NodeCount()));
    return;
  }
  Failure failure = *attempt_->Cause();
  if (failure.cause.kind() == v1::Cause::RESIZE)
    failure = NodeFailure(seating_.Faults().rbegin()->second);
  failure.AddLine(fmt::format("not restarted: it needs {}, and has {}",
                              Count(policy_.min_nodes, "node"), seating_.ReadyCount()));
  Abort(failure);
}

}  // namespace dslaunch
