#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "launcher/model/job/actions.h"

namespace dslaunch {

/// Says when lost nodes are tried again, and when one has been lost too often.
class Retries {
 public:
  /// The pause doubles with each try that fails.
  static constexpr Duration kFirstPause = std::chrono::seconds(1);
  static constexpr Duration kLongestPause = std::chrono::seconds(60);
  /// While the job cannot go on for want of nodes.
  static constexpr Duration kLongestUrgentPause = std::chrono::seconds(5);
  static constexpr std::uint32_t kMostLosses = 3;
  /// A node that has stayed for this long starts its count again.
  static constexpr Duration kSteadyAfter = std::chrono::hours(1);

  explicit Retries(action::List& actions) : actions_(&actions) {}

  /// Returns whether the node will be tried again, once its agent has been dropped.
  [[nodiscard]] bool OnLost(NodeId node, Clock::time_point now);
  void OnDropped(NodeId node, Clock::time_point now);

  [[nodiscard]] bool IsTrying(NodeId node) const;
  void OnTryFailed(NodeId node, const std::string& reason) { absent_.at(node).obstacle = reason; }
  void OnReturned(NodeId node, Clock::time_point now);

  /// Why the node's latest try failed. Empty if none has.
  [[nodiscard]] std::string Obstacle(NodeId node) const;

  [[nodiscard]] std::optional<Clock::time_point> Deadline(bool is_urgent) const;
  void StartDue(Clock::time_point now, bool is_urgent);

 private:
  struct Absence {
    Duration pause = kFirstPause;
    std::optional<Clock::time_point> paused_at;  ///< Unset while the node has an agent, or a try.
    bool is_trying = false;
    std::string obstacle;

    [[nodiscard]] std::optional<Clock::time_point> Due(bool is_urgent) const;
  };
  struct Record {
    std::uint32_t losses = 0;
    Clock::time_point returned_at;
  };

  action::List* actions_;
  std::map<NodeId, Absence> absent_;
  std::map<NodeId, Record> records_;
};

}  // namespace dslaunch
