#include "launcher/model/job/seating.h"

#include <algorithm>
#include <tuple>

namespace dslaunch {

Seating::Seating(std::uint32_t max_nodes, const std::vector<std::string>& hosts)
    : max_nodes_(max_nodes), expected_count_(hosts.size()), awaited_count_(hosts.size()) {
  for (const std::string& host : hosts) nodes_.push_back({.host = host});
}

bool Seating::MarkReady(NodeId node, const std::string& host, std::uint32_t rank_count,
                        std::optional<std::uint32_t> wanted_seat) {
  Node& state = At(node);
  if (state.rank_count || state.fault) return false;
  state = {.host = host, .rank_count = rank_count, .wanted_seat = wanted_seat};
  ++ready_count_;
  if (node < expected_count_) --awaited_count_;
  return true;
}

bool Seating::MarkFaulty(NodeId node, const NodeFault& fault) {
  Node& state = At(node);
  if (state.fault) return false;
  state.fault = fault;
  if (state.rank_count) {
    --ready_count_;
  } else if (node < expected_count_) {
    --awaited_count_;
  }
  return true;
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
  for (auto node = nodes_.begin(); seated < max_nodes_; ++node) {
    if (node->fault) continue;
    if (!node->rank_count) return false;
    ++seated;
  }
  return true;
}

bool Seating::CanGrow() const {
  return seats_.size() < std::min<std::size_t>(max_nodes_, ready_count_);
}

bool Seating::IsSeated(NodeId node) const { return node < nodes_.size() && nodes_[node].is_seated; }

std::vector<std::string> Seating::SpareHosts() const {
  std::vector<std::string> hosts;
  for (const NodeId id : Spares()) hosts.push_back(nodes_[id].host);
  return hosts;
}

std::vector<Member> Seating::Assign() {
  std::vector<NodeId> spares = Spares();
  std::vector<NodeId> seats;
  for (std::size_t seat = 0; seat < seats_.size(); ++seat) {
    Node& holder = nodes_[seats_[seat]];
    const bool has_better = !spares.empty() && !nodes_[spares.front()].is_demoted;
    if (!holder.fault && !(holder.is_demoted && has_better)) {
      seats.push_back(seats_[seat]);
      continue;
    }
    holder.is_seated = false;
    if (!spares.empty()) seats.push_back(TakeSpare(spares, seat));
    if (!holder.fault) spares.push_back(seats_[seat]);
  }
  for (const NodeId spare : spares) {
    if (seats.size() < max_nodes_) seats.push_back(spare);
  }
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
    if (nodes_[id].rank_count && !nodes_[id].fault && !nodes_[id].is_seated) spares.push_back(id);
  }
  std::ranges::stable_sort(spares, {}, [this](NodeId id) {
    return std::pair(nodes_[id].is_demoted, nodes_[id].wanted_seat.value_or(id));
  });
  return spares;
}

NodeId Seating::TakeSpare(std::vector<NodeId>& spares, std::size_t seat) const {
  const auto best = std::ranges::min_element(spares, {}, [&](NodeId id) {
    const Node& spare = nodes_[id];
    return std::tuple(spare.is_demoted, spare.wanted_seat != seat,
                      spare.rank_count != nodes_[seats_[seat]].rank_count);
  });
  const NodeId taken = *best;
  spares.erase(best);
  return taken;
}

}  // namespace dslaunch
