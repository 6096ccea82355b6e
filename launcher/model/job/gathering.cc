#include "launcher/model/job/gathering.h"

#include <fmt/format.h>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/limits.h"

namespace dslaunch {

void Gathering::Reopen(const Failure& cause, Clock::time_point now) {
  last_cause_ = cause;
  since_ = now;
  checks_->Expire();
}

std::optional<Failure> Gathering::Review(Clock::time_point now) {
  deadline_.reset();
  if (seating_->ReadyCount() < policy_->min_nodes) {
    enough_nodes_since_.reset();
    return AwaitNodes(now);
  }

  if (!enough_nodes_since_) enough_nodes_since_ = now;
  Clock::time_point start = not_before_;
  const bool more_may_come = policy_->is_open || seating_->AwaitsAny();
  if (!last_cause_ && more_may_come && !seating_->HasFirstChoice()) {
    start = *enough_nodes_since_ + policy_->last_call;
  }
  if (now >= start) return Meet();
  deadline_ = start;
  return std::nullopt;
}

std::optional<Failure> Gathering::AwaitNodes(Clock::time_point now) {
  // Even after a fault the rest are awaited, so that the user learns of every bad node at once.
  if (seating_->AwaitsAny()) return std::nullopt;
  // A second check ends by itself, one way or the other.
  if (seating_->ReadyCount() + seating_->UnfitCount() >= policy_->min_nodes) return std::nullopt;
  const auto is_lost = [](const auto& node) { return node.second.is_lost; };
  const bool may_join =
      policy_->is_open && (last_cause_ || std::ranges::all_of(seating_->Faults(), is_lost));
  const bool may_return = last_cause_ && MayHaveEnough();
  // No node is tried before the leases have run out.
  const Clock::time_point patience =
      (may_return ? std::max(since_, not_before_) : since_) + policy_->start_timeout;
  if ((!may_join && !may_return) || now >= patience) return Shortfall();
  deadline_ = patience;
  return std::nullopt;
}

void Gathering::OnCheckPassed(NodeId node) {
  if (unchecked_.erase(node) > 0 && unchecked_.empty()) Search();
}

bool Gathering::MayHaveEnough() const {
  return seating_->ReadyCount() + seating_->UnfitCount() + seating_->ReturningCount() >=
         policy_->min_nodes;
}

Failure Gathering::Shortfall() const {
  if (!last_cause_) return StartFailure(seating_->Faults(), seating_->NodeCount());
  Failure failure = last_cause_->cause.kind() == v1::Cause::RESIZE
                        ? NodeFailure(seating_->Faults().rbegin()->second)
                        : *last_cause_;
  failure.AddLine(fmt::format("not restarted: it needs {}, and has {}",
                              Count(policy_->min_nodes, "node"), seating_->ReadyCount()));
  return failure;
}

std::optional<Failure> Gathering::Meet() {
  // The spares may share the doubt, as when a common disk is full. Each answer brings a review.
  if (!checks_->Require(seating_->SparesForDoubted()).empty()) return std::nullopt;
  meeting_ = seating_->Assign();
  std::vector<NodeId> nodes;
  std::uint64_t world_size = 0;
  for (const Member& member : meeting_) {
    nodes.push_back(member.node);
    world_size += member.rank_count;
  }
  if (world_size > kMaxRanks) {
    return MakeFailure(
        v1::Cause::USAGE, exit_status::kUsage,
        fmt::format("the nodes add up to {} ranks; the limit is {}", world_size, kMaxRanks));
  }
  unchecked_ = checks_->Require(nodes);
  if (unchecked_.empty()) Search();
  return std::nullopt;
}

void Gathering::Search() {
  actions_->emplace_back(action::FindRendezvous{.search = ++search_, .members = meeting_});
}

}  // namespace dslaunch
