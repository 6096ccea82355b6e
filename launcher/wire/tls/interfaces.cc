#include "launcher/wire/tls/interfaces.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/wire/tls/address.h"

namespace dslaunch {
namespace {

std::string NormalName(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  return absl::AsciiStrToLower(name);
}

/// What is known without asking a name server. It is read once, as a hostfile may be long.
class OwnIdentity {
 public:
  OwnIdentity() {
    for (const InterfaceAddress& own : ListInterfaceAddresses()) addresses_.push_back(own.address);
    const std::string name = NormalName(HostName());
    names_ = {"localhost", name, name.substr(0, name.find('.'))};
    ReadHostsFile();
    ReadSearchDomain(name);
  }

  [[nodiscard]] bool HasAddress(const SocketAddress& address) const {
    const std::string host = address.Host();
    return host.starts_with("127.") || host == "::1" || host == "0.0.0.0" || host == "::" ||
           std::ranges::find(addresses_, host) != addresses_.end();
  }

  [[nodiscard]] bool HasName(std::string_view name) const {
    return std::ranges::find(names_, NormalName(name)) != names_.end();
  }

 private:
  void ReadHostsFile() {
    std::ifstream file("/etc/hosts");
    for (std::string line; std::getline(file, line);) {
      std::istringstream words(line.substr(0, line.find('#')));
      std::string word;
      const auto address = words >> word ? SocketAddress::Parse(word) : std::nullopt;
      if (!address || !HasAddress(*address)) continue;
      while (words >> word) names_.push_back(NormalName(word));
    }
  }

  // gpu-a.lab is us if we are gpu-a and our own domain is lab; gpu-a.elsewhere is not.
  void ReadSearchDomain(const std::string& name) {
    std::ifstream file("/etc/resolv.conf");
    for (std::string line; std::getline(file, line);) {
      std::istringstream words(line);
      std::string keyword;
      std::string domain;
      if (words >> keyword >> domain && (keyword == "search" || keyword == "domain")) {
        names_.push_back(name + "." + NormalName(domain));
      }
    }
  }

  std::vector<std::string> addresses_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<InterfaceAddress> ListInterfaceAddresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) ThrowErrno("cannot list the network interfaces");
  std::vector<InterfaceAddress> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    const int family = entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    std::string address = SocketAddress::From(*entry->ifa_addr).Host();
    if (address.starts_with("fe80:")) continue;
    addresses.push_back({.interface = entry->ifa_name,
                         .address = std::move(address),
                         .is_loopback = (entry->ifa_flags & IFF_LOOPBACK) != 0,
                         .is_ipv6 = family == AF_INET6});
  }
  ::freeifaddrs(first);
  std::ranges::stable_sort(addresses, {}, &InterfaceAddress::is_ipv6);
  return addresses;
}

std::vector<std::string> AddressesForPeers(std::string_view preferred_interface) {
  std::vector<std::string> addresses;
  for (InterfaceAddress& each : ListInterfaceAddresses()) {
    if (each.is_loopback) continue;
    const bool preferred = each.interface == preferred_interface;
    addresses.insert(preferred ? addresses.begin() : addresses.end(), std::move(each.address));
  }
  if (addresses.empty()) addresses.emplace_back("127.0.0.1");
  return addresses;
}

bool IsThisMachine(std::string_view host) {
  static const OwnIdentity identity;
  const auto address = SocketAddress::Parse(std::string(host));
  return address ? identity.HasAddress(*address) : identity.HasName(host);
}

std::string FormatEndpoint(std::string_view host, std::uint16_t port) {
  if (host.find(':') != std::string_view::npos) return fmt::format("[{}]:{}", host, port);
  return fmt::format("{}:{}", host, port);
}

}  // namespace dslaunch
