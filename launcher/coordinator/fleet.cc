#include "launcher/coordinator/fleet.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/limits.h"
#include "launcher/wire/streams/greeting.h"

namespace dslaunch {
namespace {

constexpr std::size_t kMaxStrangersPerNode = 8;
constexpr Duration kDismissalPatience = std::chrono::seconds(3);

/// In place of an exit status: the agent is told nothing, and so keeps trying.
constexpr int kTryAgain = 0;

class Refused : public std::runtime_error {
 public:
  Refused(int status, const std::string& reason)
      : std::runtime_error(reason), exit_status(status) {}
  int exit_status;
};

}  // namespace

Fleet::Fleet(boost::asio::io_context& io, Options options, Events events)
    : io_(&io),
      options_(std::move(options)),
      events_(std::move(events)),
      server_(io, std::bind_front(&Fleet::AwaitGreeting, this, /*is_direct=*/true)),
      start_deadline_(Clock::now() + options_.start_timeout),
      last_check_(Clock::now()),
      next_check_(io),
      delivery_deadline_(io) {
  for (Group& group : options_.groups) {
    for (const NodeId node : group.nodes) {
      nodes_.resize(std::max<std::size_t>(nodes_.size(), node + 1));
      nodes_[node].group = &group;
    }
  }
  if (options_.tree) {
    Group& group = options_.groups.front();
    auto tree =
        std::make_unique<Tree>(io, std::move(*options_.tree), std::move(group.reach), group.nodes,
                               [this](NodeId node, v1::FromCoordinator message) {
                                 Send(node, Lane::kControl, std::move(message));
                               });
    tree_ = tree.get();
    group.reach = std::move(tree);
  }
  for (const Group& group : options_.groups) {
    group.reach->Start(
        {.on_connection = [this](UniqueFd connection) { server_.Adopt(std::move(connection)); },
         .on_failure = [this](NodeId node, const std::string& reason) { Lose(node, reason); },
         .on_stream = std::bind_front(&Fleet::AwaitGreeting, this, /*is_direct=*/false)});
  }
  next_check_.StartAfter(Duration(0), [this] { CheckOnAll(); });
}

Fleet::~Fleet() {
  if (tree_ != nullptr) tree_->DropTrunks();
}

void Fleet::Send(NodeId node, Lane lane, v1::FromCoordinator message) {
  if (nodes_[node].link && !nodes_[node].dropped) nodes_[node].link->Send(lane, std::move(message));
}

void Fleet::SendToAll(const v1::FromCoordinator& message) {
  for (NodeId node = 0; node < nodes_.size(); ++node) Send(node, Lane::kControl, message);
}

std::size_t Fleet::UnacknowledgedBytes(NodeId node, Lane lane) const {
  return nodes_[node].link ? nodes_[node].link->UnacknowledgedBytes(lane) : 0;
}

Clock::time_point Fleet::RanksGoneAt(NodeId node) const {
  constexpr Duration kTimeToKill = std::chrono::seconds(1);
  return kTimeToKill +
         (IsLeased(node) ? nodes_[node].last_heard + options_.heartbeat_timeout : Clock::now());
}

Clock::time_point Fleet::AwakeSince(Clock::time_point now) const {
  return now - last_check_ > ReconnectAfter(options_.heartbeat_timeout) ? now : awake_since_;
}

void Fleet::HoldOutput(NodeId node) {
  if (held_.insert(node).second) nodes_[node].link->HoldAcknowledgements(Lane::kLogs, true);
}

void Fleet::ReleaseOutput() {
  for (const NodeId node : std::exchange(held_, {})) {
    nodes_[node].link->HoldAcknowledgements(Lane::kLogs, false);
  }
}

void Fleet::Drop(NodeId node) {
  v1::FromCoordinator message;
  message.mutable_dismiss();
  Send(node, Lane::kControl, std::move(message));
  nodes_[node].dropped = true;
  if (IsInTree(node)) tree_->OnDropped(node);
}

void Fleet::Retry(NodeId node) {
  held_.erase(node);
  nodes_[node] = {.group = nodes_[node].group, .retried_at = Clock::now()};
  if (options_.gate != nullptr && options_.gate->IsReplaying()) {
    nodes_[node].was_tried_by_predecessor = true;
    nodes_[node].group->reach->NoteRetry(node);
  } else {
    nodes_[node].group->reach->Retry(node);
  }
}

void Fleet::Readmit(NodeId node, const v1::Greeting& agent) {
  if (node == nodes_.size()) nodes_.push_back({.group = &options_.groups.front()});
  nodes_[node].last_heard = nodes_[node].last_greeted = Clock::now();
  Admit(node, agent);
  events_.on_admitted(node, agent);
}

bool Fleet::AreAllConnected() const {
  return std::ranges::all_of(nodes_, [](const Node& node) {
    return node.dropped || !node.link || node.link->IsConnected();
  });
}

void Fleet::Wake() {
  for (const Group& group : options_.groups) group.reach->Wake();
}

void Fleet::WhenDelivered(Duration patience, std::function<void()> done) {
  on_delivered_ = std::move(done);
  for (NodeId node = 0; node < nodes_.size(); ++node) {
    if (!nodes_[node].dropped && UnacknowledgedBytes(node, Lane::kControl) > 0 &&
        (nodes_[node].link->IsConnected() || IsMoving(node))) {
      undelivered_.insert(node);
    }
  }
  delivery_deadline_.StartAfter(patience, [this] {
    undelivered_.clear();
    CheckDelivery();
  });
  CheckDelivery();
}

void Fleet::Dismiss(const std::function<v1::Dismiss(NodeId)>& dismissal_for,
                    std::function<void()> done) {
  dismissed_ = true;
  next_check_.Cancel();
  for (const Group& group : options_.groups) group.reach->OnDismissal();
  // A parent stays until its children have gone.
  std::map<NodeId, v1::FromCoordinator> for_parents;
  for (NodeId node = 0; node < nodes_.size(); ++node) {
    v1::FromCoordinator message;
    *message.mutable_dismiss() = dismissal_for(node);
    if (tree_ != nullptr && tree_->IsParent(node)) {
      for_parents.emplace(node, std::move(message));
    } else {
      Send(node, Lane::kControl, std::move(message));
    }
    if (!nodes_[node].link && !nodes_[node].dropped) nodes_[node].group->reach->Abandon(node);
  }
  if (for_parents.empty()) {
    CloseReaches(std::move(done));
    return;
  }
  const auto dismiss_parents = [this, for_parents = std::move(for_parents),
                                done = std::move(done)] {
    for (const auto& [node, message] : for_parents) Send(node, Lane::kControl, message);
    CloseReaches(done);
  };
  WhenDelivered(kDismissalPatience,
                [this, dismiss_parents] { tree_->CloseBranches(dismiss_parents); });
}

bool Fleet::IsInTree(NodeId node) const { return nodes_[node].group->reach.get() == tree_; }

void Fleet::CloseReaches(std::function<void()> done) {
  WhenDelivered(kDismissalPatience, [this, done = std::move(done)] {
    const auto open = std::make_shared<std::size_t>(options_.groups.size());
    for (const Group& group : options_.groups) {
      group.reach->Close([open, done] {
        if (--*open == 0) done();
      });
    }
  });
}

void Fleet::AwaitGreeting(bool is_direct, Lane lane, std::unique_ptr<PacketStream> stream) {
  if (strangers_.size() > kMaxStrangersPerNode * (nodes_.size() + 8)) strangers_.pop_front();
  const auto place = strangers_.insert(strangers_.end(), std::move(stream));
  (*place)->Listen({.on_packet =
                        [this, is_direct, lane, place](v1::Packet& packet) {
                          std::unique_ptr<PacketStream> own = std::move(*place);
                          strangers_.erase(place);
                          if (packet.has_greeting()) {
                            OnGreeting(is_direct, lane, std::move(own), packet.greeting());
                          } else if (packet.has_trunk_opening() && is_direct && tree_ != nullptr) {
                            tree_->OnTrunk(packet.trunk_opening(), lane, std::move(own));
                          }
                        },
                    .on_closed = [this, place] { strangers_.erase(place); }});
}

void Fleet::OnGreeting(bool is_direct, Lane lane, std::unique_ptr<PacketStream> stream,
                       const v1::Greeting& agent) {
  v1::Greeting ours = MakeGreeting();
  if (!Introduce(options_.gate, agent, ours)) return;
  NodeId id = 0;
  try {
    id = Identify(agent);
  } catch (const Refused& refused) {
    if (refused.exit_status == kTryAgain) return;
    auto packet = std::make_shared<v1::Packet>();
    packet->mutable_refusal()->set_reason(refused.what());
    packet->mutable_refusal()->set_exit_status(refused.exit_status);
    stream->Send(std::move(packet));
    if (lane == Lane::kControl && !dismissed_) {
      spdlog::warn("refused an agent from {:?}: {}", agent.host_name().substr(0, 255),
                   refused.what());
    }
    return;
  }
  if (id == nodes_.size()) nodes_.push_back({.group = &options_.groups.front()});
  Node& node = nodes_[id];
  if (agent.connection() < node.connection) return;
  node.connection = agent.connection();
  node.last_heard = node.last_greeted = Clock::now();
  const bool is_new = !node.link;
  if (is_new) Admit(id, agent);

  ours.set_heartbeat_timeout_ms(static_cast<std::uint32_t>(options_.heartbeat_timeout.count()));
  ours.set_leased(IsLeased(id));
  node.link->Attach(lane, std::move(stream), ours);
  if (IsInTree(id)) tree_->OnGreeted(id, lane, is_direct);
  if (is_new) events_.on_admitted(id, agent);
}

NodeId Fleet::Identify(const v1::Greeting& agent) const {
  if (const v1::Greeting ours = MakeGreeting(); agent.protocol() != ours.protocol()) {
    throw Refused(exit_status::kLauncher,
                  fmt::format("the agent is dslaunch {} (protocol {}) and the coordinator is "
                              "dslaunch {} (protocol {}); install the same version on both",
                              agent.version().substr(0, 255), agent.protocol(), ours.version(),
                              ours.protocol()));
  }
  if (agent.job_name() != options_.job_name) {
    throw Refused(exit_status::kUsage,
                  fmt::format("it came for job {:?}, and another job meets here; check --rdzv-id "
                              "and the port",
                              agent.job_name().substr(0, 255)));
  }
  if (const auto known = node_of_agent_.find(agent.agent_id()); known != node_of_agent_.end()) {
    const Node& node = nodes_[known->second];
    if (!node.dropped && node.agent_id == agent.agent_id()) return known->second;
    throw Refused(exit_status::kLauncher, "it had already been given up as lost");
  }
  if (dismissed_) throw Refused(exit_status::kLauncher, "the job is over");
  if (agent.node_count() != 0 && agent.node_count() != options_.joining_node_count) {
    throw Refused(exit_status::kUsage,
                  fmt::format("it expects {}, but the first node expects {}; give all the same "
                              "--nnodes",
                              Count(agent.node_count(), "node"), options_.joining_node_count));
  }
  return FindPlace(agent);
}

NodeId Fleet::FindPlace(const v1::Greeting& agent) const {
  const auto is_vacant = [](const Node& node) { return !node.link && !node.dropped; };
  const auto next = static_cast<NodeId>(nodes_.size());
  const bool has_room = options_.is_open && next < kMaxHosts;
  if (!agent.has_node()) {
    const auto vacancy = std::ranges::find_if(
        nodes_.begin() + first_vacancy_, nodes_.end(),
        [&](const Node& node) { return is_vacant(node) && !node.group->is_local; });
    if (vacancy != nodes_.end() || has_room) return static_cast<NodeId>(vacancy - nodes_.begin());
    throw Refused(exit_status::kUsage,
                  fmt::format("the job already has its {}", Count(next, "node")));
  }
  if (agent.node() < next && is_vacant(nodes_[agent.node()])) return agent.node();
  const auto holder = std::ranges::find_if(
      nodes_, [&](const Node& node) { return !node.dropped && node.node_rank == agent.node(); });
  if (has_room && holder == nodes_.end()) return next;
  // A replacement may come before its predecessor's time is up.
  if (has_room && holder->reconnecting) throw Refused(kTryAgain, "");
  throw Refused(
      exit_status::kUsage,
      fmt::format("node rank {} is taken; give each node its own --node-rank", agent.node()));
}

void Fleet::Admit(NodeId node, const v1::Greeting& agent) {
  node_of_agent_.emplace(agent.agent_id(), node);
  nodes_[node].agent_id = agent.agent_id();
  if (agent.has_node()) {
    nodes_[node].node_rank = agent.node();
  } else {
    first_vacancy_ = node + 1;
  }
  const auto settle = [this, node] {
    if (undelivered_.erase(node) > 0) CheckDelivery();
  };
  nodes_[node].link = std::make_unique<Link>(
      *io_,
      Link::Events{.on_packet = [this, node](v1::Packet& packet) { Receive(node, packet); },
                   .on_acknowledged =
                       [this, node, settle](Lane) {
                         if (UnacknowledgedBytes(node, Lane::kControl) == 0) settle();
                       },
                   .on_broken =
                       [this, node, settle] {
                         if (!IsMoving(node)) settle();
                         Node& state = nodes_[node];
                         if (!dismissed_ && !state.dropped &&
                             !std::exchange(state.reconnecting, true)) {
                           state.group->reach->Reconnect(node);
                         }
                       }},
      options_.gate);
  nodes_[node].group->reach->OnHeard(node);
}

void Fleet::Receive(NodeId node, v1::Packet& packet) {
  Node& state = nodes_[node];
  if (state.dropped) return;
  state.last_heard = Clock::now();
  if (packet.has_heartbeat()) state.link->SendHeartbeat(packet.heartbeat().agent_clock_ns());
  if (dismissed_) return;
  if (state.reconnecting && state.link->IsConnected()) {
    state.reconnecting = false;
    state.group->reach->OnHeard(node);
  }
  for (v1::FromAgent& message : *packet.mutable_from_agent()) {
    if (!dismissed_ && !nodes_[node].dropped) events_.on_message(node, message);
  }
}

void Fleet::Lose(NodeId node, const std::string& reason) {
  if (nodes_[node].dropped) return;
  nodes_[node].dropped = true;
  nodes_[node].group->reach->Abandon(node);
  if (undelivered_.erase(node) > 0) CheckDelivery();
  if (!dismissed_) events_.on_lost(node, reason);
}

bool Fleet::NeedsNewConnection(const Node& node, Clock::time_point now) const {
  const Duration patience = ReconnectAfter(options_.heartbeat_timeout);
  if (now - node.last_heard > patience) return true;
  // The lanes of a sound connection arrive one by one.
  return !node.link->IsConnected() && (node.reconnecting || now - node.last_greeted > patience);
}

void Fleet::CheckOnAll() {
  const Duration timeout = options_.heartbeat_timeout;
  const Clock::time_point now = Clock::now();
  awake_since_ = AwakeSince(now);
  last_check_ = now;
  Clock::time_point next = now + HeartbeatInterval(timeout);
  for (NodeId id = 0; id < nodes_.size() && !dismissed_; ++id) {
    Node& node = nodes_[id];
    if (node.dropped) continue;
    // If this process was itself stopped, the silence was its own.
    node.last_heard = std::max(node.last_heard, awake_since_);
    const Clock::time_point start_deadline =
        node.retried_at ? *node.retried_at + options_.start_timeout : start_deadline_;
    const Clock::time_point deadline = node.link ? node.last_heard + timeout : start_deadline;
    if (!node.link && node.was_tried_by_predecessor) {
      Lose(id, "the coordinator changed meanwhile");
    } else if (now < deadline) {
      next = std::min(next, deadline);
      if (node.link && NeedsNewConnection(node, now)) {
        node.reconnecting = true;
        node.group->reach->Reconnect(id);
      }
    } else if (node.link) {
      Lose(id, fmt::format("nothing was heard from it for {} (--heartbeat-timeout)",
                           FormatDuration(timeout)));
    } else {
      Lose(id, fmt::format("{} within {} (--start-timeout)", node.group->reach->DescribeWait(id),
                           FormatDuration(options_.start_timeout)));
    }
  }
  if (!dismissed_) next_check_.StartAt(next, [this] { CheckOnAll(); });
}

void Fleet::CheckDelivery() {
  if (!undelivered_.empty() || !on_delivered_) return;
  delivery_deadline_.Cancel();
  std::exchange(on_delivered_, nullptr)();
}

}  // namespace dslaunch
