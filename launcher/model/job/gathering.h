#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "launcher/model/job/actions.h"
#include "launcher/model/job/policy.h"
#include "launcher/model/job/seating.h"

namespace dslaunch {

/// The time before an attempt: it waits for enough nodes, seats them and has them meet.
class Gathering {
 public:
  Gathering(const JobPolicy& policy, Seating& seating, action::List& actions)
      : policy_(&policy), seating_(&seating), actions_(&actions) {}

  /// Begins again, after an attempt has ended with `cause`.
  void Reopen(const Failure& cause, Clock::time_point now);

  /// For a lost node's lease, and for the pause between attempts.
  void HoldUntil(Clock::time_point time) { not_before_ = std::max(not_before_, time); }
  [[nodiscard]] Clock::time_point HeldUntil() const { return not_before_; }

  /// Call when the nodes have changed, and at the deadline. It starts a meeting if it is time for
  /// one, and returns a failure if there can be none.
  [[nodiscard]] std::optional<Failure> Review(Clock::time_point now);
  [[nodiscard]] std::optional<Clock::time_point> Deadline() const { return deadline_; }

  /// The nodes that are looking for a rendezvous. Empty if there is no such search.
  [[nodiscard]] const std::vector<Member>& Meeting() const { return meeting_; }
  [[nodiscard]] bool IsSearch(std::uint64_t search) const {
    return !meeting_.empty() && search == search_;
  }
  void EndMeeting() { meeting_.clear(); }

  /// Why the job ends for want of nodes.
  [[nodiscard]] Failure Shortfall() const;

 private:
  [[nodiscard]] std::optional<Failure> Meet();

  const JobPolicy* policy_;
  Seating* seating_;
  action::List* actions_;
  std::optional<Failure> last_cause_;  ///< Unset before the first attempt.
  Clock::time_point since_;
  Clock::time_point not_before_;
  std::optional<Clock::time_point> enough_nodes_since_;
  std::optional<Clock::time_point> deadline_;
  std::uint64_t search_ = 0;
  std::vector<Member> meeting_;
};

}  // namespace dslaunch
