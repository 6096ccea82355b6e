#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "launcher/model/job/actions.h"
#include "launcher/model/job/events.h"
#include "launcher/model/job/failure.h"
#include "launcher/model/job/gathering.h"
#include "launcher/model/job/growth.h"
#include "launcher/model/job/health_checks.h"
#include "launcher/model/job/policy.h"
#include "launcher/model/job/retries.h"
#include "launcher/model/job/seating.h"

namespace dslaunch {

/// Decides which nodes the job may use: it takes them in, takes them out and calls them back.
class Membership {
 public:
  /// All must outlive it.
  struct Means {
    const JobPolicy* policy;
    Seating* seating;
    HealthChecks* checks;
    Gathering* gathering;
    Growth* growth;
    action::List* actions;
  };

  explicit Membership(Means means) : job_(means), retries_(*means.actions) {}

  /// For a Checked, Ready or Health. Returns the node's fault, if that shows one.
  [[nodiscard]] std::optional<NodeFault> OnNodeSaid(const event::Event::NodeSaid& said,
                                                    Clock::time_point now);

  /// If the node was being tried again, that try has failed. Returns whether it was.
  [[nodiscard]] bool FailTry(NodeId node, const std::string& reason, Clock::time_point now);
  /// Returns whether it was news.
  bool TakeOut(NodeId node, NodeFault fault, Clock::time_point now);
  void Drop(NodeId node, Clock::time_point now);

  /// Starts the second checks that are due, and the retries if `may_retry`.
  void Recall(Clock::time_point now, bool may_retry);
  [[nodiscard]] std::optional<Clock::time_point> Deadline(bool may_retry) const;

  [[nodiscard]] bool LacksNodes() const {
    return job_.seating->ReadyCount() < job_.policy->min_nodes;
  }

  /// Adds the absent nodes to a report that has its status.
  void Complete(v1::Report& report) const;

 private:
  /// What a joined node keeps when it comes back under a later id: its host and --node-rank.
  using JoinedName = std::pair<std::string, std::optional<std::uint32_t>>;

  struct GpuCounts {
    std::uint32_t latest = 0;  ///< Of the node's present agent.
    std::uint32_t usual = 0;   ///< When it was last taken in.
    std::optional<JoinedName> name;
  };

  [[nodiscard]] std::optional<NodeFault> OnReady(const event::Event::NodeSaid& said,
                                                 Clock::time_point now);
  /// Takes a joining node for one that has left, if there is one. Returns a fault if it lacks GPUs.
  [[nodiscard]] std::optional<NodeFault> Rejoin(const JoinedName& name, std::uint32_t gpu_count);
  void OnCheckPassed(const event::Event::NodeSaid& said, const v1::Health& health);
  [[nodiscard]] std::optional<NodeFault> OnCheckFailed(const event::Event::NodeSaid& said,
                                                       const v1::Health& health,
                                                       Clock::time_point now);

  Means job_;
  Retries retries_;
  std::map<NodeId, GpuCounts> gpus_;
  std::map<JoinedName, std::multiset<std::uint32_t>> gpus_of_leavers_;
};

}  // namespace dslaunch
