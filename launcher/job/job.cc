#include "launcher/job/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/placement/limits.h"

namespace dslaunch {
namespace {

/// A process in uninterruptible sleep, as on a dead disk or GPU, outlives even SIGKILL.
constexpr Duration kUnkillableAfter = std::chrono::seconds(60);

/// Schedulers and init systems signal every process of a job, in no fixed order and often twice.
/// Signals this close together are one request.
constexpr Duration kSameRequest = std::chrono::seconds(1);

}  // namespace

Job::Job(JobPolicy policy, const std::vector<std::string>& hosts, Clock::time_point now)
    : policy_(policy), started_at_(now), now_(now), undecided_nodes_(hosts.size()) {
  for (const std::string& host : hosts) nodes_.push_back({.host = host});
}

void Job::AdvanceTo(Clock::time_point now) {
  now_ = now;
  const auto deadline = NextDeadline();
  if (!deadline || now < *deadline) return;
  if (phase_ == Phase::kStopping) {
    actions_.emplace_back(action::Announce{
        .text = fmt::format("killing what still runs after {} (--shutdown-timeout)",
                            FormatDuration(policy_.shutdown_timeout)),
        .is_warning = true});
    Kill();
  } else if (phase_ == Phase::kKilling) {
    GiveUpOnUnkillable();
  } else {
    Abort(MakeFailure(
        v1::Cause::TIMEOUT, exit_status::kTimeout,
        fmt::format("timed out after {} (--timeout)", FormatDuration(*policy_.timeout))));
  }
}

std::optional<Clock::time_point> Job::NextDeadline() const {
  if (IsStopping()) return phase_ends_at_;
  if (phase_ == Phase::kFinished || !policy_.timeout) return std::nullopt;
  return started_at_ + *policy_.timeout;
}

void Job::OnNodeReady(NodeId node, const std::string& host, std::uint32_t rank_count) {
  Node& state = nodes_.at(node);
  if (phase_ != Phase::kGathering || state.rank_count || state.fault) return;
  state.host = host;
  state.rank_count = rank_count;
  --undecided_nodes_;
  Gather();
}

void Job::OnNodeFault(NodeId node, const NodeFault& fault) { OnNodeFaults({{node, fault}}); }

void Job::OnNodeFaults(const std::map<NodeId, NodeFault>& faults) {
  for (const auto& [node, fault] : faults) RecordFault(node, fault);
  if (phase_ == Phase::kGathering) Gather();
}

void Job::RecordFault(NodeId node, NodeFault fault) {
  Node& state = nodes_.at(node);
  if (phase_ == Phase::kFinished || state.fault) return;
  if (!state.rank_count) --undecided_nodes_;
  if (fault.host.empty()) fault.host = state.host;
  state.fault = fault;
  if (!attempt_) {
    phase_ = Phase::kGathering;
    return;
  }
  actions_.emplace_back(action::DropNode{node});
  // One whose ranks and output are all accounted for has nothing left to lose.
  const std::vector<NodeId> busy = attempt_->BusyNodes();
  if (!std::ranges::binary_search(busy, node)) return;
  attempt_->RecordLoss(node, now_);
  Fail(NodeFailure(fault), SIGTERM);
  FinishIfOver();
}

void Job::OnNodeInterrupted(NodeId node, int signal, bool by_user) {
  const std::string& host = nodes_.at(node).host;
  if (by_user) {
    Cancel("dslaunch on " + host, signal);
    return;
  }
  if (!failure_) outside_signal_ = signal;
  Abort(NodeFailure({.host = host,
                     .reason = "its agent was sent " + SignalName(signal),
                     .exit_code = exit_status::kLauncher,
                     .is_lost = true}));
}

void Job::OnRendezvousFound(Attempt attempt) {
  if (phase_ != Phase::kMeeting || attempt != 1) return;
  phase_ = Phase::kRunning;
  attempt_.emplace(attempt, Members());
  actions_.emplace_back(action::StartRanks{.attempt = attempt, .members = attempt_->Members()});
}

void Job::OnRankStarted(Attempt attempt, NodeId node, const v1::RankStarted& start) {
  if (IsCurrent(attempt)) attempt_->RecordStart(node, start, now_);
}

void Job::OnRankEnded(Attempt attempt, NodeId node, const v1::RankEnded& end) {
  if (!IsCurrent(attempt) || !attempt_->RecordEnd(node, end, now_)) return;
  const v1::RankReport& rank = attempt_->Ranks()[end.rank()];
  if (rank.state() != v1::RankReport::FAILED || failure_) return;
  outside_signal_ = end.signal();
  Fail(RankFailure(rank, end), SIGTERM);
}

void Job::OnNodeIdle(Attempt attempt, NodeId node) {
  if (!IsCurrent(attempt)) return;
  attempt_->RecordIdle(node);
  FinishIfOver();
}

void Job::OnOutputEnd(Attempt attempt, NodeId node) {
  if (!IsCurrent(attempt)) return;
  attempt_->RecordOutputEnd(node);
  FinishIfOver();
}

void Job::OnStopSignal(int signal) { Cancel("dslaunch", signal); }

void Job::Abort(const Failure& failure) { Fail(failure, SIGTERM); }

std::vector<action::Action> Job::TakeActions() { return std::exchange(actions_, {}); }

v1::Report Job::MakeReport() const {
  v1::Report report;
  report.set_status(v1::Report::SUCCEEDED);
  if (failure_) report = ReportOf(*failure_);
  report.set_node_count(static_cast<std::uint32_t>(nodes_.size()));
  report.set_seconds(std::chrono::duration<double>(now_ - started_at_).count());
  if (attempt_) {
    report.set_attempts(attempt_->Number());
    report.set_world_size(static_cast<std::uint32_t>(attempt_->Ranks().size()));
    report.mutable_ranks()->Assign(attempt_->Ranks().begin(), attempt_->Ranks().end());
  }
  return report;
}

bool Job::IsCurrent(Attempt attempt) const {
  return phase_ != Phase::kFinished && attempt_ && attempt_->Number() == attempt;
}

bool Job::IsStopping() const { return phase_ == Phase::kStopping || phase_ == Phase::kKilling; }

std::vector<Member> Job::Members() const {
  std::vector<Member> members;
  Rank next = 0;
  for (NodeId node = 0; node < nodes_.size(); ++node) {
    const std::uint32_t count = *nodes_[node].rank_count;
    members.push_back(
        {.node = node, .host = nodes_[node].host, .first_rank = next, .rank_count = count});
    next += count;
  }
  return members;
}

void Job::Gather() {
  // Even after a fault the rest are awaited, so that the user learns of every bad node at once.
  if (undecided_nodes_ > 0) return;
  std::vector<NodeFault> faults;
  std::uint64_t world_size = 0;
  for (const Node& node : nodes_) {
    if (node.fault) faults.push_back(*node.fault);
    world_size += node.rank_count.value_or(0);
  }
  if (!faults.empty()) {
    Abort(StartFailure(faults, nodes_.size()));
  } else if (world_size > kMaxRanks) {
    Abort(MakeFailure(
        v1::Cause::USAGE, exit_status::kUsage,
        fmt::format("the nodes add up to {} ranks; the limit is {}", world_size, kMaxRanks)));
  } else {
    phase_ = Phase::kMeeting;
    actions_.emplace_back(action::FindRendezvous{.attempt = 1, .members = Members()});
  }
}

void Job::Cancel(const std::string& who, int signal) {
  if (phase_ == Phase::kFinished) return;
  if (!failure_) {
    Fail(Cancellation(who, signal), signal);
    return;
  }
  const bool same_request = now_ - failed_at_ < kSameRequest;
  if (same_request && std::exchange(outside_signal_, 0) == signal) {
    failure_ = Cancellation(who, signal);  // It merely reached a rank or an agent before us.
  } else if (phase_ == Phase::kStopping &&
             (signal == SIGINT || signal == SIGQUIT ||
              (!same_request && failure_->cause.kind() == v1::Cause::CANCELLED))) {
    Kill();
  }
}

void Job::Fail(const Failure& failure, int signal) {
  if (phase_ == Phase::kFinished || failure_) return;
  failure_ = failure;
  failed_at_ = now_;
  if (!attempt_) {
    Finish();
    return;
  }
  phase_ = Phase::kStopping;
  phase_ends_at_ = now_ + policy_.shutdown_timeout;
  actions_.emplace_back(action::StopRanks{
      .attempt = attempt_->Number(), .nodes = attempt_->BusyNodes(), .signal = signal});
  if (signal == SIGINT) {
    actions_.emplace_back(
        action::Announce{.text = "stopping the ranks; press Ctrl-C again to kill them"});
  }
}

void Job::Kill() {
  phase_ = Phase::kKilling;
  phase_ends_at_ = now_ + kUnkillableAfter;
  actions_.emplace_back(action::StopRanks{
      .attempt = attempt_->Number(), .nodes = attempt_->BusyNodes(), .signal = SIGKILL});
}

void Job::GiveUpOnUnkillable() {
  std::vector<std::string> hosts;
  for (const NodeId node : attempt_->BusyNodes()) {
    hosts.push_back(nodes_[node].host);
    attempt_->RecordLoss(node, now_);
    actions_.emplace_back(action::DropNode{node});
  }
  actions_.emplace_back(action::Announce{
      .text = fmt::format("processes on {} have outlived SIGKILL by {}; look for a hung disk or "
                          "GPU driver there",
                          ListHosts(hosts, 8), FormatDuration(kUnkillableAfter)),
      .is_warning = true});
  Finish();
}

void Job::FinishIfOver() {
  if (phase_ == Phase::kFinished || !attempt_->IsOver()) return;
  if (!failure_ && !attempt_->AllRanksSucceeded()) {
    failure_ = MakeFailure(v1::Cause::LAUNCHER, exit_status::kLauncher,
                           "an agent ended its ranks without saying why");
  }
  Finish();
}

void Job::Finish() {
  phase_ = Phase::kFinished;
  actions_.emplace_back(action::Finish{});
}

}  // namespace dslaunch
