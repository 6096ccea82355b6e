#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "launcher/model/job/actions.h"
#include "launcher/model/job/health_checks.h"
#include "launcher/model/job/policy.h"
#include "launcher/model/job/seating.h"

namespace dslaunch {

/// The time before an attempt: it waits for enough nodes, seats them, has them checked and has
/// them meet.
class Gathering {
 public:
  Gathering(const JobPolicy& policy, Seating& seating, HealthChecks& checks, action::List& actions)
      : policy_(&policy), seating_(&seating), checks_(&checks), actions_(&actions) {}

  /// Begins again, after an attempt has ended with `cause`.
  void Reopen(const Failure& cause, Clock::time_point now);

  /// For a lost node's lease, and for the pause between attempts.
  void HoldUntil(Clock::time_point time) { not_before_ = std::max(not_before_, time); }
  [[nodiscard]] Clock::time_point HeldUntil() const { return not_before_; }

  /// Call when the nodes have changed, and at the deadline. It starts a meeting if it is time for
  /// one, and returns a failure if there can be none.
  [[nodiscard]] std::optional<Failure> Review(Clock::time_point now);
  [[nodiscard]] std::optional<Clock::time_point> Deadline() const { return deadline_; }

  /// The nodes that are being checked, or looking for a rendezvous. Otherwise empty.
  [[nodiscard]] const std::vector<Member>& Meeting() const { return meeting_; }
  [[nodiscard]] bool IsSearch(std::uint64_t search) const {
    return !meeting_.empty() && unchecked_.empty() && search == search_;
  }
  void OnCheckPassed(NodeId node);
  void EndMeeting() {
    meeting_.clear();
    unchecked_.clear();
  }

  /// Whether there are enough nodes, counting those that may yet return or pass a check.
  [[nodiscard]] bool MayHaveEnough() const;

  /// Why the job ends for want of nodes.
  [[nodiscard]] Failure Shortfall() const;

 private:
  [[nodiscard]] std::optional<Failure> AwaitNodes(Clock::time_point now);
  [[nodiscard]] std::optional<Failure> Meet();
  void Search();

  const JobPolicy* policy_;
  Seating* seating_;
  HealthChecks* checks_;
  action::List* actions_;
  std::optional<Failure> last_cause_;  ///< Unset before the first attempt.
  Clock::time_point since_;
  Clock::time_point not_before_;
  std::optional<Clock::time_point> enough_nodes_since_;
  std::optional<Clock::time_point> deadline_;
  std::uint64_t search_ = 0;
  std::vector<Member> meeting_;
  std::set<NodeId> unchecked_;  ///< Of the meeting. The search begins once there is none.
};

}  // namespace dslaunch
