#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "launcher/base/timer.h"
#include "launcher/coordinator/reach/reach.h"
#include "launcher/coordinator/tree/branch_trunk.h"
#include "launcher/coordinator/tree/tree_plan.h"

namespace dslaunch {

/// Reaches most nodes through other nodes. It only chooses the way that a node's streams take:
/// greetings, heartbeats and leases stay between the node and the fleet. A branch that loses its
/// parent gets another, and a node that no parent can reach is reached directly.
class Tree final : public Reach {
 public:
  using SendToNode = std::function<void(NodeId, v1::FromCoordinator)>;

  /// Unless the plan has doors, `direct` starts without nodes, and is given some to take on.
  Tree(boost::asio::io_context& io, TreePlan plan, std::unique_ptr<Reach> direct,
       const std::vector<NodeId>& nodes, SendToNode send);

  void Start(Events events) override;
  void OnHeard(NodeId node) override;
  void Reconnect(NodeId node) override;
  void Abandon(NodeId node) override;
  [[nodiscard]] bool CanRetry() const override { return direct_->CanRetry(); }
  /// A node that comes back is reached directly.
  void Retry(NodeId node) override;
  void NoteRetry(NodeId node) override;
  void OnDismissal() override;
  [[nodiscard]] std::string DescribeWait(NodeId node) const override;
  void Close(std::function<void()> done) override { direct_->Close(std::move(done)); }

  /// One of an admitted node's streams has arrived.
  void OnGreeted(NodeId node, Lane lane, bool is_direct);
  void OnTrunk(const std::string& appointment, Lane lane, std::unique_ptr<PacketStream> stream);
  /// The node has been told to exit.
  void OnDropped(NodeId node);

  [[nodiscard]] bool IsParent(NodeId node) const;
  /// Whether it is on its way to a new connection, so that a broken one means nothing.
  [[nodiscard]] bool IsMoving(NodeId node) const;

  /// Has the parents see their children off, and calls back within a few seconds.
  void CloseBranches(std::function<void()> done);
  /// Lets go of every stream.
  void DropTrunks();

 private:
  enum class Way : std::uint8_t { kNone, kDirect, kByParent };

  struct Branch;
  struct Member {
    Branch* branch = nullptr;
    Way way = Way::kNone;
    bool has_agent = false;
    bool is_heard = false;
    bool is_over = false;
    bool is_retried = false;  ///< By us, through a tunnel that it must not leave for a door.
    std::size_t lanes_to_move = 0;
    std::uint32_t handovers = 0;
    std::string socket_name;
    std::optional<Clock::time_point> sought_since;  ///< By its parent.
  };
  struct Branch {
    std::vector<NodeId> members;
    std::optional<NodeId> parent;  ///< Set with the trunk, when it is appointed.
    std::optional<BranchTrunk> trunk;
    std::string appointment;
    Clock::time_point appointed_at;
    std::optional<v1::FromParent::Serving> serving;
    bool has_had_child = false;
    int failed_starts = 0;
    bool is_flat = false;  ///< Its nodes cannot start each other.
    int searches = 0;      ///< For a parent, since it last had one.
    Clock::time_point next_search_at;
    Clock::time_point orphaned_at;
  };

  Member& At(NodeId node);
  void Review();
  void Tend(Branch& branch);
  /// Those for which there are not enough open files fail.
  void ReachDirectly(const std::vector<NodeId>& nodes);
  [[nodiscard]] std::size_t RoomForDirect() const;
  void TurnAway(NodeId node);
  void SeekParent(Branch& branch);
  /// Reaches so many of its nodes directly. The first to answer becomes the parent.
  void SeekCandidates(Branch& branch, std::size_t count);
  void Appoint(Branch& branch, NodeId node);
  void OnNews(Branch& branch, const v1::FromParent& news);
  void OnServing(Branch& branch, const v1::FromParent::Serving& serving);
  void OnChildFailure(Branch& branch, NodeId node, const std::string& reason);
  void NoteDetour(const Branch& branch, const std::string& reason);
  void Dissolve(Branch& branch);
  /// The job is over, and those without a parent must still be told.
  void FetchOrphans(const Branch& branch);
  void Refer(NodeId node);
  void Hand(NodeId node, Way way);
  void Recall(NodeId node);
  /// Passes a call on to the node's parent, if that has started it.
  void TellParent(NodeId node, void (v1::ToParent::*call)(std::uint32_t));
  void FinishClosing();

  boost::asio::io_context* io_;
  TreePlan plan_;
  std::unique_ptr<Reach> direct_;
  SendToNode send_;
  Events events_;
  Duration heartbeat_timeout_;
  std::unordered_map<NodeId, Member> members_;
  std::map<std::size_t, Branch> branches_;
  NodeId last_node_ = 0;
  bool has_noted_detour_ = false;
  bool is_dismissed_ = false;
  std::function<void()> on_branches_closed_;
  Timer timer_;  ///< The next review, or the end of our patience when closing.
  std::vector<NodeId> turned_away_;
  Timer turning_away_;
};

}  // namespace dslaunch
