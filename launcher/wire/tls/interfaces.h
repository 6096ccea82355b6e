#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dslaunch {

struct InterfaceAddress {
  std::string interface;
  std::string address;
  bool is_loopback = false;
  bool is_ipv6 = false;
};

/// The addresses of the interfaces that are up, IPv4 first. IPv6 link-local ones are left out, as
/// they mean nothing to another machine.
[[nodiscard]] std::vector<InterfaceAddress> ListInterfaceAddresses();

/// Our addresses that other nodes may be able to reach, those of `preferred_interface` first.
[[nodiscard]] std::vector<std::string> AddressesForPeers(std::string_view preferred_interface);

/// Whether `host` is localhost, our host name (short or full) or one of our addresses, by itself
/// or through /etc/hosts. It asks no name server, so it is never slow.
[[nodiscard]] bool IsThisMachine(std::string_view host);

/// "gpu-a:22" or "[::1]:22".
[[nodiscard]] std::string FormatEndpoint(std::string_view host, std::uint16_t port);

}  // namespace dslaunch
