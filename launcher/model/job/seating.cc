#include "launcher/model/job/seating.h"

#include <algorithm>
#include <deque>
#include <tuple>
#include <utility>

namespace dslaunch {

Seating::Seating(const JobPolicy& policy, const std::vector<std::string>& hosts)
    : min_nodes_(policy.min_nodes),
      max_nodes_(policy.max_nodes),
      expected_count_(hosts.size()),
      awaited_count_(hosts.size()) {
  for (const std::string& host : hosts) nodes_.push_back({.host = host});
}

bool Seating::MarkReady(NodeId node, const std::string& host, std::uint32_t rank_count,
                        std::optional<std::uint32_t> wanted_seat) {
  Node& state = At(node);
  if (state.rank_count || state.fault) return false;
  state.host = host;
  state.rank_count = rank_count;
  state.wanted_seat = wanted_seat;
  state.came_in_round = round_;
  ++ready_count_;
  if (node < expected_count_) --awaited_count_;
  return true;
}

bool Seating::MarkFaulty(NodeId node, const NodeFault& fault) {
  Node& state = At(node);
  if (state.fault) return false;
  state.fault = fault;
  ++round_;
  if (fault.may_return) ++returning_count_;
  if (state.IsUnfit()) {
    --unfit_count_;
  } else if (state.rank_count) {
    --ready_count_;
  } else if (node < expected_count_) {
    --awaited_count_;
  }
  return true;
}

void Seating::ClearFault(NodeId node) {
  Node& state = nodes_[node];
  state.fault.reset();
  state.rank_count.reset();
  state.health.Clear();
  --returning_count_;
  if (node < expected_count_) ++awaited_count_;
}

void Seating::SetHealth(NodeId node, const v1::Health& health) {
  Node& state = nodes_[node];
  --(state.IsUnfit() ? unfit_count_ : ready_count_);
  state.health = health;
  ++(state.IsUnfit() ? unfit_count_ : ready_count_);
}

void Seating::BlameHardware(NodeId node) {
  Demote(node);
  if (std::exchange(nodes_[node].was_blamed, true)) barred_.insert(node);
}

std::map<NodeId, v1::AbsentNode> Seating::AbsentNodes() const {
  const std::set<NodeId> rejoined = Rejoined();
  std::map<NodeId, v1::AbsentNode> absent;
  for (NodeId id = 0; id < nodes_.size(); ++id) {
    const Node& node = nodes_[id];
    if ((!node.fault && !node.IsUnfit()) || rejoined.contains(id)) continue;
    v1::AbsentNode& entry = absent[id];
    entry.set_host(node.fault ? node.fault->host : node.host);
    entry.set_reason(node.fault ? node.fault->reason : node.health.failure());
    if (!node.fault) {
      entry.set_state(v1::AbsentNode::UNFIT);
    } else if (node.fault->may_return) {
      entry.set_state(v1::AbsentNode::RETRYING);
    } else {
      entry.set_state(node.fault->is_lost ? v1::AbsentNode::LOST : v1::AbsentNode::SET_ASIDE);
    }
  }
  return absent;
}

std::map<NodeId, NodeFault> Seating::Faults() const {
  std::map<NodeId, NodeFault> faults;
  for (NodeId id = 0; id < nodes_.size(); ++id) {
    if (nodes_[id].fault) faults.emplace(id, *nodes_[id].fault);
  }
  return faults;
}

bool Seating::HasFirstChoice() const {
  if (ready_count_ < max_nodes_) return false;
  std::size_t seated = 0;
  for (auto node = nodes_.begin(); node != nodes_.end() && seated < max_nodes_; ++node) {
    if (node->fault || node->IsUnfit() || node->IsSecondChoice()) continue;
    if (!node->rank_count) return false;
    ++seated;
  }
  return true;
}

bool Seating::CanGrow() const {
  return seats_.size() < std::min<std::size_t>(max_nodes_, ready_count_ - LeftOut().size());
}

bool Seating::IsSeated(NodeId node) const { return node < nodes_.size() && nodes_[node].is_seated; }

std::vector<std::string> Seating::SpareHosts() const {
  std::vector<std::string> hosts;
  for (const NodeId id : Spares()) hosts.push_back(nodes_[id].host);
  return hosts;
}

std::vector<NodeId> Seating::SparesForDoubted() const {
  const auto is_doubted = [this](NodeId id) {
    return nodes_[id].IsReady() && !nodes_[id].health.doubt().empty();
  };
  if (std::ranges::none_of(seats_, is_doubted)) return {};
  std::vector<NodeId> spares = Spares();
  std::erase_if(spares, [this](NodeId id) { return nodes_[id].IsSecondChoice(); });
  return spares;
}

std::vector<Member> Seating::Assign() {
  ++round_;
  const std::set<NodeId> left_out = LeftOut();
  std::vector<NodeId> spares = Spares();
  std::erase_if(spares, [&](NodeId id) { return left_out.contains(id); });
  std::vector<NodeId> seats;
  for (std::size_t seat = 0; seat < seats_.size(); ++seat) {
    Node& holder = nodes_[seats_[seat]];
    const bool has_better = !spares.empty() && !nodes_[spares.front()].IsSecondChoice();
    const bool may_sit = holder.IsReady() && !left_out.contains(seats_[seat]);
    if (may_sit && !(holder.IsSecondChoice() && has_better)) {
      seats.push_back(seats_[seat]);
      continue;
    }
    holder.is_seated = false;
    if (!spares.empty()) seats.push_back(TakeSpare(spares, seat));
    if (may_sit) spares.push_back(seats_[seat]);
  }
  // A doubt decides who gets a seat, but not which.
  spares.resize(std::min(spares.size(), max_nodes_ - seats.size()));
  std::ranges::stable_sort(spares, {}, [this](NodeId id) {
    return std::pair(nodes_[id].is_demoted, nodes_[id].wanted_seat.value_or(id));
  });
  seats.insert(seats.end(), spares.begin(), spares.end());
  seats_ = std::move(seats);

  std::vector<Member> members;
  Rank next = 0;
  for (const NodeId id : seats_) {
    Node& node = nodes_[id];
    node.is_seated = true;
    members.push_back(
        {.node = id, .host = node.host, .first_rank = next, .rank_count = *node.rank_count});
    next += *node.rank_count;
  }
  return members;
}

Seating::Node& Seating::At(NodeId node) {
  if (node >= nodes_.size()) nodes_.resize(node + 1);
  return nodes_[node];
}

std::vector<NodeId> Seating::Spares() const {
  std::vector<NodeId> spares;
  for (NodeId id = 0; id < nodes_.size(); ++id) {
    if (nodes_[id].IsReady() && !nodes_[id].is_seated) spares.push_back(id);
  }
  std::ranges::stable_sort(spares, {}, [this](NodeId id) {
    return std::pair(nodes_[id].IsSecondChoice(), nodes_[id].wanted_seat.value_or(id));
  });
  return spares;
}

std::set<NodeId> Seating::LeftOut() const {
  std::set<NodeId> left_out;
  // Those without a seat go first, so that no rank moves for nothing.
  for (const bool is_seated : {false, true}) {
    for (const NodeId id : barred_) {
      if (ready_count_ - left_out.size() <= min_nodes_) return left_out;
      if (nodes_[id].IsReady() && nodes_[id].is_seated == is_seated) left_out.insert(id);
    }
  }
  return left_out;
}

std::set<NodeId> Seating::Rejoined() const {
  std::set<NodeId> rejoined;
  std::map<std::string, std::deque<NodeId>> gone;  // By host.
  for (NodeId id = 0; id < nodes_.size(); ++id) {
    const Node& node = nodes_[id];
    if (const auto earlier = gone.find(node.host);
        node.rank_count && earlier != gone.end() && !earlier->second.empty() &&
        nodes_[earlier->second.front()].came_in_round < node.came_in_round) {
      rejoined.insert(earlier->second.front());
      earlier->second.pop_front();
    }
    if (node.fault && !node.fault->may_return) gone[node.fault->host].push_back(id);
  }
  return rejoined;
}

NodeId Seating::TakeSpare(std::vector<NodeId>& spares, std::size_t seat) const {
  const auto best = std::ranges::min_element(spares, {}, [&](NodeId id) {
    const Node& spare = nodes_[id];
    return std::tuple(spare.IsSecondChoice(), spare.wanted_seat != seat,
                      spare.rank_count != nodes_[seats_[seat]].rank_count);
  });
  const NodeId taken = *best;
  spares.erase(best);
  return taken;
}

}  // namespace dslaunch
