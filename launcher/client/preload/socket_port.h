#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>

namespace dslaunch::preload {

/// Whether it is an IP address with that port, which is in network order. No address has port 0.
inline bool HasPort(const sockaddr* address, socklen_t size, in_port_t port) {
  if (port == 0 || address == nullptr || size < sizeof(sockaddr_in)) return false;
  sockaddr_in start{};  // An IPv6 address has its port in the same place.
  std::memcpy(&start, address, sizeof start);
  return (start.sin_family == AF_INET || start.sin_family == AF_INET6) && start.sin_port == port;
}

}  // namespace dslaunch::preload
