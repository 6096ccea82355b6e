#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dslaunch {

/// An IPv4 or IPv6 address and port.
class SocketAddress {
 public:
  /// Nothing unless `host` is written as numbers.
  [[nodiscard]] static std::optional<SocketAddress> Parse(const std::string& host,
                                                          std::uint16_t port = 0);
  [[nodiscard]] static SocketAddress From(const sockaddr& address);
  [[nodiscard]] static SocketAddress LocalOf(int socket);
  [[nodiscard]] static SocketAddress PeerOf(int socket);

  [[nodiscard]] const sockaddr* Get() const;
  [[nodiscard]] socklen_t Size() const;
  [[nodiscard]] int Family() const { return storage_.ss_family; }

  /// In numbers, with IPv4 as IPv4 even on a dual-stack socket.
  [[nodiscard]] std::string Host() const;
  [[nodiscard]] std::uint16_t Port() const;

 private:
  sockaddr_storage storage_{};
};

struct Resolution {
  std::vector<SocketAddress> addresses;
  std::string problem;  ///< Why there are none.
};

/// Blocks for as long as the name servers take. `flags` are getaddrinfo's.
[[nodiscard]] Resolution Resolve(const std::string& host, std::uint16_t port, int flags = 0);

}  // namespace dslaunch
