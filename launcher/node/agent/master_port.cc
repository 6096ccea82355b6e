#include "launcher/node/agent/master_port.h"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <random>
#include <stdexcept>

#include "launcher/base/unix_socket.h"

namespace dslaunch {
namespace {

/// An abstract socket's name is shared exactly as widely as a port, and dies with its process.
UniqueFd Claim(std::uint16_t port) {
  return BindUnixSocket('\0' + fmt::format("dslaunch-port-{}", port));
}

bool IsFree(std::uint16_t port) {
  const UniqueFd both(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (both) {
    const int off = 0;
    ::setsockopt(both.Get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    const sockaddr_in6 any{.sin6_family = AF_INET6, .sin6_port = htons(port)};
    return ::bind(both.Get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) == 0;
  }
  const UniqueFd ipv4(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in any{.sin_family = AF_INET, .sin_port = htons(port)};
  return ::bind(ipv4.Get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) == 0;
}

}  // namespace

MasterPort::MasterPort() {
  // Below the peers' 29400 and 29500, and Kubernetes' node ports.
  constexpr int kLowest = 20000;
  constexpr int kHighest = 29000;
  constexpr int kTries = 200;
  std::random_device random;
  for (int tries = 0; tries < kTries; ++tries) {
    number_ = static_cast<std::uint16_t>(std::uniform_int_distribution(kLowest, kHighest)(random));
    claim_ = Claim(number_);
    if (claim_ && IsFree(number_)) return;
  }
  throw std::runtime_error(fmt::format(
      "found no free port from {} to {}; name one with --master_port", kLowest, kHighest));
}

}  // namespace dslaunch
