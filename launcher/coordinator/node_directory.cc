#include "launcher/coordinator/node_directory.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace dslaunch {

NodeDirectory::NodeDirectory(const JobDescription& description) {
  for (const Host& host : description.hosts) hosts_.push_back(host.name);
  while (hosts_.size() < description.min_nodes) {
    hosts_.push_back(fmt::format("node rank {}", hosts_.size()));
  }
}

void NodeDirectory::OnJoined(NodeId node, const v1::Greeting& agent) {
  if (node >= hosts_.size()) hosts_.resize(node + 1);
  hosts_[node] = agent.host_name();
  if (agent.has_node()) wanted_seats_[node] = agent.node();
}

void NodeDirectory::OnReady(NodeId node, const v1::Ready& ready) {
  networks_[node] = ready.network_id();
  for (const std::string& notice : ready.notices())
    hosts_by_notice_[notice].push_back(hosts_[node]);
}

std::optional<std::uint32_t> NodeDirectory::WantedSeat(NodeId node) const {
  return wanted_seats_.contains(node) ? std::optional(wanted_seats_.at(node)) : std::nullopt;
}

bool NodeDirectory::ShareLoopback(const std::vector<Member>& members) const {
  return std::ranges::all_of(members, [&](const Member& member) {
    return networks_.at(member.node) == networks_.at(members.front().node);
  });
}

std::vector<std::string> NodeDirectory::TakeNotices() {
  std::vector<std::string> notices;
  for (const auto& [notice, hosts] : std::exchange(hosts_by_notice_, {})) {
    notices.push_back(hosts.size() == hosts_.size() ? notice : ListHosts(hosts, 4) + ": " + notice);
  }
  return notices;
}

}  // namespace dslaunch
