#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "launcher/model/job/actions.h"

namespace dslaunch {

/// Says when nodes are to check themselves, and counts their failures.
class HealthChecks {
 public:
  /// From a node's first failure to its next check.
  static constexpr Duration kPause = std::chrono::seconds(30);
  /// While the job cannot go on for want of nodes.
  static constexpr Duration kUrgentPause = std::chrono::seconds(5);

  explicit HealthChecks(action::List& actions) : actions_(&actions) {}

  /// An attempt has ended, so what the nodes said before no longer holds.
  void Expire() { passed_.clear(); }

  /// Returns those of `nodes` that have yet to pass, and asks those that have not been asked.
  [[nodiscard]] std::set<NodeId> Require(const std::vector<NodeId>& nodes);

  /// A number that no other CheckNodes has.
  [[nodiscard]] std::uint64_t NewQuestion() { return ++question_; }

  /// Whether this is the answer that the node owes. It then owes none.
  [[nodiscard]] bool TakeAnswer(NodeId node, const v1::FromAgent& answer);
  void OnPassed(NodeId node) { passed_.insert(node); }
  /// Returns whether the node gets another chance.
  [[nodiscard]] bool OnFailed(NodeId node, Clock::time_point now);
  /// Its agent is gone. A failure still counts against the node.
  void Forget(NodeId node);

  [[nodiscard]] std::optional<Clock::time_point> Deadline(bool is_urgent) const;
  void StartDue(Clock::time_point now, bool is_urgent);

 private:
  void Ask(std::vector<NodeId> nodes);

  action::List* actions_;
  std::uint64_t question_ = 0;
  std::map<NodeId, std::uint64_t> asked_;
  std::set<NodeId> passed_;
  std::map<NodeId, Clock::time_point> failed_at_;
  std::set<std::pair<Clock::time_point, NodeId>> resting_;  ///< Until their second check.
};

}  // namespace dslaunch
