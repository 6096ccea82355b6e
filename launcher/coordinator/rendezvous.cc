#include "launcher/coordinator/rendezvous.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"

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
  listen.set_prober_count(static_cast<std::uint32_t>(FirstWaveSize()));
  if (!options_.share_loopback && FirstWaveSize() + 1 < options_.members.size()) {
    knock_secret_ = RandomHex(64);
    listen.set_knock_secret(knock_secret_);
  }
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
  // From all over the job, whose far ends may be on other networks.
  const std::size_t others = options_.members.size() - 1;
  for (std::size_t index = 0; index < FirstWaveSize(); ++index) {
    unasked_.push_back(options_.members[1 + (index * others / FirstWaveSize())].node);
  }
  AskMore();
}

void RendezvousSearch::OnProbed(NodeId node, const v1::Probed& probed) {
  if (probed.results().empty() || asked_.erase(node) == 0) return;
  v1::Probed::Result result = probed.results(0);
  if (result.paths().empty() && knockers_.erase(node) > 0) {
    unasked_.push_front(node);
  } else {
    if (result.paths().empty()) ++cut_off_count_;
    if (knockers_.contains(node)) result.mutable_paths(0)->set_host(knock_path_.host());
    if (results_.insert_or_assign(node, std::move(result)).second) {
      found_.store_clients.mutable_ips()->MergeFrom(probed.own_ips());
    }
  }
  AskMore();
  if (asked_.empty()) OnAllAnswered();
}

std::size_t RendezvousSearch::FirstWaveSize() const {
  return std::min(options_.members.size() - 1, options_.wave_size);
}

v1::FromCoordinator RendezvousSearch::OrderFor(NodeId node) const {
  v1::FromCoordinator message;
  v1::Probe& probe = *message.mutable_probe();
  probe.set_timeout_ms(static_cast<std::uint32_t>(options_.probe_timeout.count()));
  v1::Probe::Target& target = *probe.add_targets();
  target.set_node(Master().node);
  if (knockers_.contains(node)) {
    probe.set_knock_secret(knock_secret_);
    probe.set_timeout_ms(probe.timeout_ms() / 4);
    target.set_port(master_.knock_port());
    target.add_hosts(knock_path_.remote_ip());
  } else {
    probe.set_credential(options_.credential);
    target.set_port(master_.probe_port());
    for (const std::string& candidate : Candidates()) target.add_hosts(candidate);
  }
  return message;
}

void RendezvousSearch::AskMore() {
  // Nodes that get nowhere are no load on rank 0's, and take long to say so.
  const std::size_t most = options_.wave_size + (4 * cut_off_count_);
  for (; !unasked_.empty() && asked_.size() < most; unasked_.pop_front()) {
    asked_.insert(unasked_.front());
    events_.send(unasked_.front(), OrderFor(unasked_.front()));
  }
}

void RendezvousSearch::OnAllAnswered() {
  const auto went_elsewhere = [this](const auto& node) {
    return !node.second.paths().empty() && PathVia(node.second, knock_path_.host()) == nullptr;
  };
  if (std::exchange(is_first_wave_, false)) {
    ChooseWhereToKnock();
  } else if (std::ranges::any_of(results_, went_elsewhere)) {
    // Another address may suit all, and the knockers have not tried it.
    unasked_.assign(knockers_.begin(), knockers_.end());
    knockers_.clear();
  }
  AskMore();
  if (asked_.empty()) Conclude();
}

void RendezvousSearch::ChooseWhereToKnock() {
  for (const std::string& host : RankedCandidates()) {
    const auto witness =
        std::ranges::find_if(results_, [&](auto& node) { return PathVia(node.second, host); });
    if (witness == results_.end()) continue;
    knock_path_ = *PathVia(witness->second, host);
    break;
  }
  for (const Member& member : options_.members | std::views::drop(1)) {
    if (results_.contains(member.node)) continue;
    if (knock_path_.host().empty()) {
      // Each further wave would only wait out its time as well.
      results_[member.node].set_failure("nor can any node that tried");
    } else {
      knockers_.insert(member.node);
      unasked_.push_back(member.node);
    }
  }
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

std::vector<std::string> RendezvousSearch::RankedCandidates() const {
  // Best is one network for all, since every rank must reach every other.
  std::vector<std::string> candidates = Candidates();
  std::ranges::stable_partition(candidates, [&](const std::string& host) {
    return std::ranges::all_of(results_, [&](auto& node) { return PathVia(node.second, host); });
  });
  return candidates;
}

void RendezvousSearch::Conclude() {
  const std::vector<std::string> candidates = RankedCandidates();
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
