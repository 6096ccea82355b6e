#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/base/timer.h"
#include "launcher/coordinator/reach/reach.h"
#include "launcher/coordinator/tree/tree.h"
#include "launcher/wire/streams/grpc_streams.h"
#include "launcher/wire/streams/link.h"

namespace dslaunch {

/// The job's agents, as the coordinator sees them: who is admitted, who has gone silent, and a
/// link to each.
class Fleet {
 public:
  /// Nodes whose agents are started in the same way.
  struct Group {
    std::unique_ptr<Reach> reach;
    std::vector<NodeId> nodes;
    bool is_local = false;  ///< Its agents are our children, so they need no lease.
  };

  struct Options {
    std::string job_name;  ///< What an agent must say that it came for.
    Duration start_timeout{};
    Duration heartbeat_timeout{};
    std::vector<Group> groups;
    std::uint32_t joining_node_count = 0;  ///< What a joining agent must expect.
    /// Agents beyond those expected may join at any time, through the first group.
    bool is_open = false;
    std::optional<TreePlan> tree;  ///< For the first group.
    LinkGate* gate = nullptr;      ///< Set if the job outlives its coordinator.
    bool leases_local = false;     ///< A successor might not see even our children die.
  };

  struct Events {
    std::function<void(NodeId, const v1::Greeting&)> on_admitted;
    std::function<void(NodeId, v1::FromAgent&)> on_message;
    /// It never came, or is gone. Nothing more is heard of it, unless it is retried.
    std::function<void(NodeId, const std::string& reason)> on_lost;
  };

  Fleet(boost::asio::io_context& io, Options options, Events events);
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  ~Fleet();

  /// Ignored unless the node has been admitted and not dropped.
  void Send(NodeId node, Lane lane, v1::FromCoordinator message);
  void SendToAll(const v1::FromCoordinator& message);

  [[nodiscard]] bool IsDismissed() const { return dismissed_; }
  [[nodiscard]] bool IsLocal(NodeId node) const { return nodes_[node].group->is_local; }
  [[nodiscard]] std::size_t UnacknowledgedBytes(NodeId node, Lane lane) const;

  /// By when the ranks of a node that is given up now are dead, even if it cannot be told.
  [[nodiscard]] Clock::time_point RanksGoneAt(NodeId node) const;

  /// When this process last came back from a long pause, as by SIGSTOP or a cgroup's freezer.
  [[nodiscard]] Clock::time_point AwakeSince(Clock::time_point now) const;

  /// Withholds the node's credit for more output, until ReleaseOutput.
  void HoldOutput(NodeId node);
  void ReleaseOutput();

  void Drop(NodeId node);

  /// Starts a new agent on a dropped node, which is then admitted or lost as at first. The old
  /// agent stays refused.
  void Retry(NodeId node);
  [[nodiscard]] bool CanRetry(NodeId node) const { return nodes_[node].group->reach->CanRetry(); }
  [[nodiscard]] bool IsRetried(NodeId node) const { return nodes_[node].retried_at.has_value(); }

  // For a successor's replay:
  void Readmit(NodeId node, const v1::Greeting& agent);
  void Lose(NodeId node, const std::string& reason);
  /// Null unless the node has been admitted.
  [[nodiscard]] Link* LinkOf(NodeId node) {
    return node < nodes_.size() ? nodes_[node].link.get() : nullptr;
  }
  [[nodiscard]] bool AreAllConnected() const;

  /// Continues the agents on this machine, in case a signal has stopped one.
  void Wake();

  /// Calls back once every connected agent has had all control messages, or `patience` is over.
  void WhenDelivered(Duration patience, std::function<void()> done);

  /// Sends every agent away, and calls back once nothing of them is left on this machine.
  void Dismiss(const std::function<v1::Dismiss(NodeId)>& dismissal_for, std::function<void()> done);

 private:
  struct Node {
    Group* group = nullptr;
    std::unique_ptr<Link> link;              ///< Set once admitted.
    std::optional<std::uint32_t> node_rank;  ///< The one that it asked for.
    std::string agent_id;
    std::optional<Clock::time_point> retried_at;
    bool was_tried_by_predecessor = false;
    std::uint32_t connection = 0;
    Clock::time_point last_heard;
    Clock::time_point last_greeted;
    bool reconnecting = false;
    bool dropped = false;
  };
  using Strangers = std::list<std::unique_ptr<PacketStream>>;

  /// A stream that is not direct has come through a parent.
  void AwaitGreeting(bool is_direct, Lane lane, std::unique_ptr<PacketStream> stream);
  void OnGreeting(bool is_direct, Lane lane, std::unique_ptr<PacketStream> stream,
                  const v1::Greeting& agent);
  /// Both throw a refusal. The id may be one past the last.
  [[nodiscard]] NodeId Identify(const v1::Greeting& agent) const;
  [[nodiscard]] NodeId FindPlace(const v1::Greeting& agent) const;
  void Admit(NodeId node, const v1::Greeting& agent);
  void Receive(NodeId node, v1::Packet& packet);
  [[nodiscard]] bool IsLeased(NodeId node) const { return options_.leases_local || !IsLocal(node); }
  [[nodiscard]] bool NeedsNewConnection(const Node& node, Clock::time_point now) const;
  void CheckOnAll();
  void CheckDelivery();
  [[nodiscard]] bool IsInTree(NodeId node) const;
  [[nodiscard]] bool IsMoving(NodeId node) const {
    return tree_ != nullptr && tree_->IsMoving(node);
  }
  void CloseReaches(std::function<void()> done);

  boost::asio::io_context* io_;
  Options options_;
  Events events_;
  Tree* tree_ = nullptr;  ///< The first group's reach, if it is one.
  GrpcServer server_;
  Strangers strangers_;
  std::vector<Node> nodes_;
  std::map<std::string, NodeId> node_of_agent_;
  NodeId first_vacancy_ = 0;  ///< No place before it is free for an agent that names none.
  std::set<NodeId> held_;
  Clock::time_point start_deadline_;
  Clock::time_point last_check_;
  Clock::time_point awake_since_;
  Timer next_check_;
  bool dismissed_ = false;
  std::set<NodeId> undelivered_;
  std::function<void()> on_delivered_;
  Timer delivery_deadline_;
};

}  // namespace dslaunch
