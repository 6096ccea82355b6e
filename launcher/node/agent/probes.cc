#include "launcher/node/agent/probes.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <utility>

#include "launcher/base/system.h"
#include "launcher/wire/tls/credential.h"
#include "launcher/wire/tls/interfaces.h"

namespace dslaunch {
namespace {

/// Once every target has answered somewhere, its other addresses get only this long: a dead one
/// often gives no answer at all.
constexpr Duration kStragglerWait{250};

/// The address at which the user's own ssh reached this node, if it did.
std::string SshAddress() {
  std::istringstream words(Lookup(CurrentEnvironment(), "SSH_CONNECTION").value_or(""));
  std::string address;
  words >> address >> address >> address;
  return address;
}

std::string InterfaceOf(const std::string& address) {
  const std::vector<InterfaceAddress> own = ListInterfaceAddresses();
  const auto found = std::ranges::find(own, address, &InterfaceAddress::address);
  return found == own.end() ? "" : found->interface;
}

}  // namespace

std::string NetworkId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const std::filesystem::path stack = std::filesystem::read_symlink("/proc/self/ns/net", error);
  return boot.empty() || error ? RandomHex(32) : boot + stack.string();
}

std::vector<v1::Address> ListOwnAddresses(bool loopback_only) {
  std::vector<v1::Address> addresses;
  for (const InterfaceAddress& own : ListInterfaceAddresses()) {
    if (own.is_loopback != loopback_only) continue;
    addresses.emplace_back().set_ip(own.address);
    addresses.back().set_interface(own.interface);
  }
  std::ranges::stable_partition(
      addresses, [ssh = SshAddress()](const v1::Address& address) { return address.ip() == ssh; });
  return addresses;
}

SharedCredential ParseProbeCredential(std::string_view text) {
  return Credential::Parse(text, Credential::Use::kProofOnly);
}

std::unique_ptr<Listener> ListenForProbes(boost::asio::io_context& io, const v1::Listen& order,
                                          std::function<void(const std::string&)> on_prober) {
  return std::make_unique<Listener>(
      io,
      ListenOptions{.address = order.loopback_only() ? "127.0.0.1" : "",
                    .credential = ParseProbeCredential(order.credential()),
                    .expected_peers = order.prober_count() * ListInterfaceAddresses().size()},
      [node = order.node(), on_prober = std::move(on_prober)](const Connection& connection) {
        on_prober(connection.remote_address);
        static_cast<void>(
            WriteAll(connection.socket.Get(), {reinterpret_cast<const char*>(&node), sizeof node}));
      });
}

Prober::Prober(boost::asio::io_context& io, v1::Probe order, const SharedCredential& credential,
               std::function<void(v1::Probed)> done)
    : order_(std::move(order)), done_(std::move(done)), deadline_(io) {
  for (const v1::Address& own : ListOwnAddresses(false)) results_.add_own_ips(own.ip());
  const Duration timeout(order_.timeout_ms());
  for (int index = 0; index < order_.targets_size(); ++index) {
    const v1::Probe::Target& target = order_.targets(index);
    results_.add_results()->set_node(target.node());
    for (const std::string& host : target.hosts()) {
      const auto attempt = open_.insert(
          open_.end(),
          {.target = index, .host = host, .dialer = std::make_unique<Dialer>(io, credential)});
      attempt->dialer->Dial(
          {.hosts = {host}, .port = static_cast<std::uint16_t>(target.port()), .timeout = timeout},
          [this, &io, attempt](Connection connection) {
            v1::Probed::Path path;
            path.set_host(attempt->host);
            path.set_remote_ip(connection.remote_address);
            path.set_local_interface(InterfaceOf(connection.local_address));
            attempt->socket = std::make_unique<WatchedFd>(io, std::move(connection.socket));
            ReadName(attempt, std::move(path));
          },
          [this, attempt](const DialFailure& failure) { Fail(attempt, failure.text); });
    }
  }
  deadline_.StartAfter(open_.empty() ? Duration(0) : timeout + kStragglerWait,
                       [this] { Finish(); });
}

void Prober::ReadName(Tries::iterator attempt, v1::Probed::Path path) {
  NodeId node = 0;
  const ssize_t got = ::read(attempt->socket->Get(), &node, sizeof node);
  if (got < 0 && errno == EAGAIN) {
    attempt->socket->WhenReadable([this, attempt, path] { ReadName(attempt, path); });
  } else if (got == sizeof node && node == order_.targets(attempt->target).node()) {
    *results_.mutable_results(attempt->target)->add_paths() = std::move(path);
    Conclude(attempt);
  } else {
    Fail(attempt, fmt::format("{} leads to another node", attempt->host));
  }
}

void Prober::Fail(Tries::iterator attempt, const std::string& why) {
  std::string& failure = *results_.mutable_results(attempt->target)->mutable_failure();
  failure += (failure.empty() ? "" : "; ") + why;
  Conclude(attempt);
}

void Prober::Conclude(Tries::iterator attempt) {
  concluded_.splice(concluded_.end(), open_, attempt);
  const auto is_reached = [](const v1::Probed::Result& result) { return result.paths_size() > 0; };
  if (open_.empty()) {
    deadline_.StartAfter(Duration(0), [this] { Finish(); });
  } else if (!hurrying_ && std::ranges::all_of(results_.results(), is_reached)) {
    hurrying_ = true;
    deadline_.StartAfter(kStragglerWait, [this] { Finish(); });
  }
}

void Prober::Finish() {
  open_.clear();
  concluded_.clear();
  done_(std::move(results_));
}

}  // namespace dslaunch
