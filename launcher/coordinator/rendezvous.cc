#include "launcher/coordinator/rendezvous.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "launcher/base/errors.h"

namespace dslaunch {
namespace {

const v1::Probed::Path* PathVia(const v1::Probed::Result& result, const std::string& host) {
  const auto path = std::ranges::find(result.paths(), host, &v1::Probed::Path::host);
  return path == result.paths().end() ? nullptr : &*path;
}

}  // namespace

RendezvousSearch::RendezvousSearch(Options options, Events events)
    : options_(std::move(options)), events_(std::move(events)) {
  v1::FromCoordinator message;
  v1::Listen& listen = *message.mutable_listen();
  listen.set_reserve_master_port(!options_.master_port);
  listen.set_loopback_only(options_.share_loopback);
  listen.set_credential(options_.credential);
  listen.set_node(Master().node);
  listen.set_prober_count(static_cast<std::uint32_t>(options_.members.size() - 1));
  events_.send(Master().node, std::move(message));
}

void RendezvousSearch::OnListening(NodeId node, const v1::Listening& listening) {
  if (node != Master().node || !events_.on_found) return;
  master_ = listening;
  found_.master_port =
      options_.master_port.value_or(static_cast<std::uint16_t>(listening.master_port()));
  if (options_.share_loopback) {
    for (const Member& member : options_.members) {
      found_.views[member.node] = {.master_address = "127.0.0.1", .interface = "lo"};
    }
    Announce();
    return;
  }
  v1::FromCoordinator message;
  v1::Probe& probe = *message.mutable_probe();
  probe.set_credential(options_.credential);
  probe.set_timeout_ms(static_cast<std::uint32_t>(options_.probe_timeout.count()));
  v1::Probe::Target& target = *probe.add_targets();
  target.set_node(node);
  target.set_port(listening.probe_port());
  for (const std::string& candidate : Candidates()) target.add_hosts(candidate);
  for (const Member& member : options_.members | std::views::drop(1)) {
    events_.send(member.node, message);
  }
}

void RendezvousSearch::OnProbed(NodeId node, const v1::Probed& probed) {
  if (probed.results().empty() || !results_.emplace(node, probed.results(0)).second) return;
  found_.store_clients.mutable_ips()->MergeFrom(probed.own_ips());
  if (results_.size() + 1 == options_.members.size()) Conclude();
}

std::vector<std::string> RendezvousSearch::Candidates() const {
  if (!options_.master_address.empty()) return {options_.master_address};
  std::vector<std::string> candidates;
  for (const v1::Address& address : master_.addresses()) {
    if (options_.interface.empty() || address.interface() == options_.interface) {
      candidates.push_back(address.ip());
    }
  }
  // An address in the hostfile says which network the user means.
  std::ranges::stable_partition(candidates, [&](auto& ip) { return ip == Master().host; });
  return candidates;
}

void RendezvousSearch::Conclude() {
  // Best is one network for all, since every rank must reach every other.
  std::vector<std::string> candidates = Candidates();
  std::ranges::stable_partition(candidates, [&](const std::string& host) {
    return std::ranges::all_of(results_, [&](auto& node) { return PathVia(node.second, host); });
  });

  std::map<NodeId, NodeFault> cut_off;
  Rendezvous::View& own = found_.views[Master().node];
  for (const auto& [node, result] : results_) {
    Rendezvous::View& view = found_.views[node];
    const auto best = std::ranges::find_if(candidates, std::bind_front(PathVia, std::cref(result)));
    if (best == candidates.end()) {
      const std::string why = candidates.empty() ? "it has no address to try" : result.failure();
      cut_off[node] = {.reason = fmt::format("cannot reach {}, where rank 0 runs ({}); check the "
                                             "firewall, --interface and --master_addr",
                                             Master().host, why.empty() ? "no answer" : why),
                       .exit_code = exit_status::kLauncher};
      continue;
    }
    const v1::Probed::Path& path = *PathVia(result, *best);
    view = {.master_address = *best, .interface = path.local_interface()};
    const auto entry = std::ranges::find(master_.addresses(), path.remote_ip(), &v1::Address::ip);
    if (own.master_address.empty()) {
      own = {.master_address = *best,
             .interface = entry == master_.addresses().end() ? "" : entry->interface()};
    }
  }

  if (!cut_off.empty() && options_.master_address.empty()) {
    std::exchange(events_.on_failed, nullptr)(std::move(cut_off));
    return;
  }
  if (!cut_off.empty()) {
    // The user may know better: a firewall can allow the master's port and not the probe's.
    found_.warning = fmt::format(
        "{} of {} nodes could not reach rank 0's at {}; using that address anyway, with PyTorch's "
        "store open to any machine",
        cut_off.size(), options_.members.size(), options_.master_address);
    found_.store_clients.set_anywhere(true);
  }
  Announce();
}

void RendezvousSearch::Announce() {
  for (auto& [node, view] : found_.views) {
    if (!options_.master_address.empty()) view.master_address = options_.master_address;
    if (!options_.interface.empty()) view.interface = options_.interface;
  }
  std::exchange(events_.on_found, nullptr)(std::move(found_));
}

}  // namespace dslaunch
