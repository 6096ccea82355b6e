#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/model/job/attempt_state.h"
#include "launcher/model/job/failure.h"
#include "launcher/model/job/policy.h"

namespace dslaunch {

/// Decides which nodes work in each attempt, and in what order. The rest stand by as spares.
class Seating {
 public:
  /// `hosts` are the nodes that are expected. Others may come, under later ids.
  Seating(const JobPolicy& policy, const std::vector<std::string>& hosts);

  /// Both return whether it was news. `wanted_seat` is a joining node's --node-rank.
  bool MarkReady(NodeId node, const std::string& host, std::uint32_t rank_count,
                 std::optional<std::uint32_t> wanted_seat);
  bool MarkFaulty(NodeId node, const NodeFault& fault);

  /// A new agent has come to a node that had a fault. It is not yet ready.
  void ClearFault(NodeId node);
  /// For a ready node. With a failure it is unfit, and has no seat; with a doubt it is as if
  /// demoted.
  void SetHealth(NodeId node, const v1::Health& health);

  /// The node gives its seat to a spare if there is one, and becomes the last of the spares.
  void Demote(NodeId node) { nodes_[node].is_demoted = true; }
  /// Demotes it. From the second time it is barred: seated only to make up the least size.
  void BlameHardware(NodeId node);

  [[nodiscard]] std::size_t ReadyCount() const { return ready_count_; }
  [[nodiscard]] std::size_t UnfitCount() const { return unfit_count_; }
  /// Of the nodes with a fault, those that are tried again.
  [[nodiscard]] std::size_t ReturningCount() const { return returning_count_; }
  [[nodiscard]] std::size_t NodeCount() const { return nodes_.size(); }
  [[nodiscard]] bool AwaitsAny() const { return awaited_count_ > 0; }
  [[nodiscard]] std::map<NodeId, NodeFault> Faults() const;
  [[nodiscard]] bool HasFault(NodeId node) const {
    return node < nodes_.size() && nodes_[node].fault;
  }
  [[nodiscard]] const v1::Health& HealthOf(NodeId node) const { return nodes_[node].health; }
  /// Leaves out those that have joined again, under a later id.
  [[nodiscard]] std::map<NodeId, v1::AbsentNode> AbsentNodes() const;

  /// Whether every seat can go to the node that has first claim on it.
  [[nodiscard]] bool HasFirstChoice() const;

  /// Whether a ready node could take a seat that is empty.
  [[nodiscard]] bool CanGrow() const;

  [[nodiscard]] bool IsSeated(NodeId node) const;

  [[nodiscard]] std::vector<std::string> SpareHosts() const;

  /// The spares that would be preferred to a seated node with a doubt, if there is one.
  [[nodiscard]] std::vector<NodeId> SparesForDoubted() const;

  /// Seats the ready nodes. A spare takes the very seat that was vacated, so that the others keep
  /// their ranks.
  [[nodiscard]] std::vector<Member> Assign();

 private:
  struct Node {
    std::string host;
    std::optional<std::uint32_t> rank_count;  ///< Set once it has been ready.
    std::optional<std::uint32_t> wanted_seat;
    std::optional<NodeFault> fault;
    v1::Health health;
    std::uint64_t came_in_round = 0;
    bool is_demoted = false;
    bool was_blamed = false;
    bool is_seated = false;

    [[nodiscard]] bool IsUnfit() const { return !health.failure().empty(); }
    [[nodiscard]] bool IsReady() const { return rank_count && !fault && !IsUnfit(); }
    [[nodiscard]] bool IsSecondChoice() const { return is_demoted || !health.doubt().empty(); }
  };

  Node& At(NodeId node);
  [[nodiscard]] std::vector<NodeId> Spares() const;
  /// The barred nodes that the job can do without.
  [[nodiscard]] std::set<NodeId> LeftOut() const;
  [[nodiscard]] std::set<NodeId> Rejoined() const;
  /// Removes from `spares` the one that suits the seat best.
  [[nodiscard]] NodeId TakeSpare(std::vector<NodeId>& spares, std::size_t seat) const;

  std::uint32_t min_nodes_;
  std::uint32_t max_nodes_;
  std::vector<Node> nodes_;
  std::size_t expected_count_;
  std::size_t awaited_count_;  ///< Of those expected.
  std::size_t ready_count_ = 0;
  std::size_t unfit_count_ = 0;
  std::size_t returning_count_ = 0;
  std::vector<NodeId> seats_;
  std::set<NodeId> barred_;
  /// Each seating and each fault begins one. Nodes that came in the same round and share a host
  /// run side by side, so neither is the other come back.
  std::uint64_t round_ = 0;
};

}  // namespace dslaunch
