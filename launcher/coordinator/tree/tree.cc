#include "launcher/coordinator/tree/tree.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "launcher/base/system.h"
#include "launcher/wire/streams/greeting.h"

namespace dslaunch {
namespace {

/// A parent that fails so often before its first success is not asked again.
constexpr int kMostFailedStarts = 3;
/// Whoever takes a node on has so many serial numbers to itself.
constexpr std::uint32_t kSerialsPerHandover = 1U << 16U;
constexpr Duration kBranchClosingPatience = std::chrono::seconds(4);

}  // namespace

Tree::Tree(boost::asio::io_context& io, TreePlan plan, std::unique_ptr<Reach> direct,
           const std::vector<NodeId>& nodes, SendToNode send)
    : io_(&io),
      plan_(std::move(plan)),
      direct_(std::move(direct)),
      send_(std::move(send)),
      heartbeat_timeout_(plan_.setup.heartbeat_timeout_ms()),
      timer_(io),
      turning_away_(io) {
  for (const NodeId node : nodes) At(node);
}

void Tree::Start(Events events) {
  events_ = events;
  direct_->Start(std::move(events));
  if (!plan_.HasDoors() && members_.contains(0)) Hand(0, Way::kDirect);
  Review();
}

void Tree::OnHeard(NodeId node) {
  Member& member = At(node);
  member.has_agent = member.is_heard = true;
  member.sought_since.reset();
  if (member.way == Way::kDirect) direct_->OnHeard(node);
  TellParent(node, &v1::ToParent::set_on_heard);
  Tend(*member.branch);
}

void Tree::Reconnect(NodeId node) {
  Member& member = At(node);
  member.is_heard = false;
  if (IsParent(node)) Dissolve(*member.branch);
  if (member.way == Way::kDirect) direct_->Reconnect(node);
  if (member.way != Way::kByParent || plan_.HasDoors()) return;
  if (!member.sought_since) member.sought_since = Clock::now();
  if (Clock::now() - *member.sought_since > ReconnectAfter(heartbeat_timeout_)) {
    Recall(node);
  } else {
    TellParent(node, &v1::ToParent::set_reconnect);
  }
}

void Tree::Abandon(NodeId node) {
  const Member& member = At(node);
  if (member.way == Way::kDirect || plan_.HasDoors()) direct_->Abandon(node);
  TellParent(node, &v1::ToParent::set_abandon);
  OnDropped(node);
  if (member.way != Way::kDirect || member.has_agent || member.branch->parent) return;
  // Two for one, so that a fault which all nodes share is soon known of all.
  SeekCandidates(*member.branch, 2);
}

void Tree::Retry(NodeId node) {
  Member& member = At(node);
  member.has_agent = member.is_heard = member.is_over = false;
  if (member.branch->is_flat && member.way == Way::kNone && RoomForDirect() == 0) {
    TurnAway(node);
    return;
  }
  member.is_retried = true;
  if (plan_.HasDoors()) member.way = Way::kDirect;
  if (member.way != Way::kDirect) Recall(node);
  direct_->Retry(node);
}

void Tree::NoteRetry(NodeId node) {
  At(node).is_over = false;
  direct_->NoteRetry(node);
}

void Tree::OnDropped(NodeId node) {
  Member& member = At(node);
  member.is_over = true;
  if (IsParent(node)) Dissolve(*member.branch);
}

void Tree::OnDismissal() {
  is_dismissed_ = true;
  timer_.Cancel();
  v1::ToParent order;
  order.set_on_dismissal(true);
  for (Branch& branch : std::views::values(branches_)) {
    if (branch.serving) {
      branch.trunk->Tell(order);
    } else {
      Dissolve(branch);
    }
    FetchOrphans(branch);
  }
  direct_->OnDismissal();
}

std::string Tree::DescribeWait(NodeId node) const {
  const Member& member = members_.at(node);
  if (plan_.HasDoors() || member.way == Way::kDirect) return direct_->DescribeWait(node);
  if (member.way == Way::kNone) return "the node that is to start it has not started";
  return fmt::format("{} has not started its agent", plan_.hosts[*member.branch->parent].name);
}

void Tree::OnGreeted(NodeId node, Lane lane, bool is_direct) {
  Member& member = At(node);
  Branch& branch = *member.branch;
  if (!is_direct) {
    branch.has_had_child = true;
    if (member.lanes_to_move > 0) --member.lanes_to_move;
    if (plan_.HasDoors()) member.way = Way::kByParent;
  } else if (lane == Lane::kControl) {
    // Its trunk is on the connection that it has just given up.
    if (IsParent(node) && branch.serving) Dissolve(branch);
    member.is_heard = true;
    member.lanes_to_move = 0;
    if (plan_.HasDoors()) member.way = Way::kDirect;
    if (plan_.HasDoors() && branch.serving && !is_dismissed_) Refer(node);
    Tend(branch);
  }
}

void Tree::OnTrunk(const std::string& appointment, Lane lane,
                   std::unique_ptr<PacketStream> stream) {
  for (Branch& branch : std::views::values(branches_)) {
    if (!branch.parent || branch.appointment != appointment) continue;
    if (branch.trunk->Attach(lane, std::move(stream))) {
      v1::ToParent order;
      *order.mutable_setup() = plan_.setup;
      branch.trunk->Tell(order);
    }
    return;
  }
}

bool Tree::IsParent(NodeId node) const {
  const auto member = members_.find(node);
  return member != members_.end() && member->second.branch->parent == node;
}

bool Tree::IsMoving(NodeId node) const {
  const auto member = members_.find(node);
  return member != members_.end() && member->second.lanes_to_move > 0;
}

void Tree::CloseBranches(std::function<void()> done) {
  on_branches_closed_ = std::move(done);
  v1::ToParent order;
  order.set_close(true);
  for (Branch& branch : std::views::values(branches_)) {
    if (branch.serving) branch.trunk->Tell(order);
  }
  timer_.StartAfter(kBranchClosingPatience, [this] {
    for (Branch& branch : std::views::values(branches_)) {
      if (!branch.parent) continue;
      Dissolve(branch);
      FetchOrphans(branch);
    }
  });
  FinishClosing();
}

void Tree::DropTrunks() {
  for (Branch& branch : std::views::values(branches_)) branch.trunk.reset();
}

Tree::Member& Tree::At(NodeId node) {
  const auto [entry, is_new] = members_.try_emplace(node);
  if (is_new) {
    Branch& branch = branches_[(node + plan_.branch_size - 1) / plan_.branch_size];
    branch.members.push_back(node);
    entry->second.branch = &branch;
    last_node_ = std::max(last_node_, node);
  }
  return entry->second;
}

void Tree::Review() {
  timer_.StartAfter(HeartbeatInterval(heartbeat_timeout_), [this] { Review(); });
  const Clock::time_point overdue = Clock::now() - ReconnectAfter(heartbeat_timeout_);
  for (Branch& branch : std::views::values(branches_)) {
    if (branch.parent && !branch.serving && branch.appointed_at < overdue) Dissolve(branch);
    Tend(branch);
  }
}

void Tree::Tend(Branch& branch) {
  // An elastic job may never grow large.
  if (branch.parent || is_dismissed_ || (plan_.HasDoors() && last_node_ < plan_.fan_out)) return;
  std::optional<NodeId> fit;
  std::vector<NodeId> others;
  // Spares come last, and make the best parents.
  for (const NodeId node : std::views::reverse(branch.members)) {
    const Member& member = members_.at(node);
    if (member.is_over) continue;
    if (!fit && member.way == Way::kDirect && member.is_heard) {
      fit = node;
    } else if (member.way == (plan_.HasDoors() ? Way::kDirect : Way::kNone)) {
      others.push_back(node);
    }
  }
  if (others.empty()) return;
  if (branch.is_flat) {
    ReachDirectly(others);
  } else if (fit) {
    Appoint(branch, *fit);
  } else if (Clock::now() >= branch.next_search_at) {
    SeekParent(branch);
  }
}

void Tree::ReachDirectly(const std::vector<NodeId>& nodes) {
  std::size_t room = RoomForDirect();
  for (const NodeId node : nodes) {
    if (room == 0) {
      TurnAway(node);
    } else {
      --room;
      Hand(node, Way::kDirect);
    }
  }
}

std::size_t Tree::RoomForDirect() const {
  const auto used = static_cast<std::size_t>(std::ranges::count_if(
      std::views::values(members_),
      [](const Member& member) { return member.way == Way::kDirect && !member.is_over; }));
  return plan_.most_direct - std::min(used, plan_.most_direct);
}

void Tree::TurnAway(NodeId node) {
  members_.at(node).is_over = true;
  turned_away_.push_back(node);
  turning_away_.StartAfter({}, [this] {
    const std::string reason = fmt::format(
        "no other node could start it, and the launcher has open files for only {} nodes; raise "
        "the hard limit (ulimit -Hn), or let the nodes reach each other",
        plan_.most_direct);
    for (const NodeId each : std::exchange(turned_away_, {})) events_.on_failure(each, reason);
  });
}

void Tree::SeekCandidates(Branch& branch, std::size_t count) {
  if (plan_.HasDoors() || is_dismissed_) return;
  std::vector<NodeId> waiting;
  for (const NodeId node : std::views::reverse(branch.members)) {
    if (!members_.at(node).is_over && members_.at(node).way == Way::kNone) waiting.push_back(node);
  }
  // Far apart, since neighbours fail together.
  count = std::min(count, waiting.size());
  for (std::size_t index = 1; index <= count; ++index) {
    const std::size_t place = count == 1 ? 0 : (index * waiting.size() / count) - 1;
    Hand(waiting[place], Way::kDirect);
  }
}

void Tree::SeekParent(Branch& branch) {
  const Clock::time_point now = Clock::now();
  const int doubled = 1 << std::min(branch.searches++, 4);
  if (!branch.has_had_child) {
    // A candidate may be dead. But it may be only slow to start, like all the rest.
    branch.next_search_at = now + (doubled * HeartbeatInterval(heartbeat_timeout_));
    SeekCandidates(branch, 1);
    return;
  }
  // The leases are running out.
  const bool is_late = now - branch.orphaned_at > ReconnectAfter(heartbeat_timeout_);
  branch.next_search_at = now + (HeartbeatInterval(heartbeat_timeout_) / 2);
  SeekCandidates(branch, is_late ? branch.members.size() : static_cast<std::size_t>(doubled));
}

void Tree::Appoint(Branch& branch, NodeId node) {
  branch.parent = node;
  branch.appointment = RandomHex(32);
  branch.appointed_at = Clock::now();
  branch.trunk.emplace(
      *io_, BranchTrunk::Events{
                .on_stream = events_.on_stream,
                .on_news = [this, &branch](const v1::FromParent& news) { OnNews(branch, news); },
                .on_closed = [this, &branch] { Dissolve(branch); }});
  v1::FromCoordinator message;
  message.set_appointment(branch.appointment);
  send_(node, std::move(message));
}

void Tree::OnNews(Branch& branch, const v1::FromParent& news) {
  if (news.has_serving()) {
    OnServing(branch, news.serving());
  } else if (news.has_failure()) {
    OnChildFailure(branch, news.failure().node(), news.failure().reason());
  } else if (news.has_declined()) {
    NoteDetour(branch, news.declined());
    branch.is_flat = !plan_.HasDoors();
    Dissolve(branch);
  }
}

void Tree::OnServing(Branch& branch, const v1::FromParent::Serving& serving) {
  branch.serving = serving;
  branch.searches = 0;
  branch.next_search_at = {};
  for (const NodeId node : branch.members) {
    const Member& member = members_.at(node);
    if (member.is_over || node == branch.parent) continue;
    if (plan_.HasDoors() && member.way == Way::kDirect) Refer(node);
    if (!plan_.HasDoors() && member.way == Way::kNone) Hand(node, Way::kByParent);
  }
}

void Tree::OnChildFailure(Branch& branch, NodeId node, const std::string& reason) {
  const auto found = members_.find(node);
  if (found == members_.end() || found->second.way != Way::kByParent) return;
  if (found->second.has_agent || found->second.is_over || is_dismissed_) {
    events_.on_failure(node, reason);
    return;
  }
  // The fault may be the parent's, so only our own try counts.
  NoteDetour(branch, fmt::format("{}: {}", plan_.hosts[node].name, reason));
  Recall(node);
  if (!branch.has_had_child && ++branch.failed_starts == kMostFailedStarts) {
    branch.is_flat = true;
    Dissolve(branch);
  }
}

void Tree::NoteDetour(const Branch& branch, const std::string& reason) {
  if (std::exchange(has_noted_detour_, true)) return;
  const std::string parent = plan_.HasDoors() ? "a node" : plan_.hosts[*branch.parent].name;
  spdlog::info("{} could not take on other nodes ({}); reaching those from here", parent, reason);
}

void Tree::Dissolve(Branch& branch) {
  if (!branch.parent) return;
  // It is not appointed again before it has a new connection, or is heard after a silence.
  members_.at(*std::exchange(branch.parent, std::nullopt)).is_heard = false;
  branch.trunk.reset();
  if (branch.serving) branch.orphaned_at = Clock::now();
  branch.serving.reset();
  for (const NodeId node : branch.members) {
    Member& member = members_.at(node);
    if (member.way == Way::kByParent) member.way = Way::kNone;
  }
  Tend(branch);
  if (is_dismissed_ && !on_branches_closed_) FetchOrphans(branch);
  FinishClosing();
}

void Tree::FetchOrphans(const Branch& branch) {
  for (const NodeId node : branch.members) {
    Member& member = members_.at(node);
    if (member.is_over || !member.has_agent) continue;
    if (member.way == Way::kNone && !plan_.HasDoors()) Hand(node, Way::kDirect);
    if (member.way == Way::kNone || !member.is_heard) member.lanes_to_move = kLanes.size();
  }
}

void Tree::Refer(NodeId node) {
  Member& member = members_.at(node);
  if (member.is_retried) return;
  member.lanes_to_move = kLanes.size();
  v1::FromCoordinator message;
  v1::Referral& referral = *message.mutable_referral();
  *referral.mutable_hosts() = member.branch->serving->hosts();
  referral.set_port(member.branch->serving->port());
  referral.set_credential(plan_.setup.door().credential());
  send_(node, std::move(message));
}

void Tree::Hand(NodeId node, Way way) {
  Member& member = members_.at(node);
  member.way = way;
  member.is_heard = false;
  member.sought_since.reset();
  if (member.socket_name.empty()) member.socket_name = "dslaunch-" + RandomHex(32);
  v1::ToParent order;
  v1::Charge& charge = *order.mutable_take_on();
  const Host& host = plan_.hosts[node];
  charge.set_node(node);
  charge.set_host(host.name);
  charge.set_user(host.user);
  if (host.port) charge.set_port(*host.port);
  charge.set_socket_name(member.socket_name);
  charge.set_serial(member.handovers++ * kSerialsPerHandover);
  charge.set_has_agent(member.has_agent);
  if (way == Way::kDirect) {
    direct_->TakeOn(charge);
  } else {
    member.branch->trunk->Tell(order);
  }
}

void Tree::Recall(NodeId node) {
  TellParent(node, &v1::ToParent::set_release);
  Hand(node, Way::kDirect);
}

void Tree::TellParent(NodeId node, void (v1::ToParent::*call)(std::uint32_t)) {
  const Member& member = members_.at(node);
  if (member.way != Way::kByParent || plan_.HasDoors()) return;
  v1::ToParent order;
  (order.*call)(node);
  member.branch->trunk->Tell(order);
}

void Tree::FinishClosing() {
  const auto has_parent = [](const auto& entry) { return entry.second.parent.has_value(); };
  if (!on_branches_closed_ || std::ranges::any_of(branches_, has_parent)) return;
  timer_.StartAfter({}, std::exchange(on_branches_closed_, nullptr));
}

}  // namespace dslaunch
