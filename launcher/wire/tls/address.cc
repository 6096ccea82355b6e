#include "launcher/wire/tls/address.h"

#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <cstring>

namespace dslaunch {
Resolution Resolve(const std::string& host, std::uint16_t port, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first)) {
    return {.problem = ::gai_strerror(error)};
  }
  Resolution resolution;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    resolution.addresses.push_back(SocketAddress::From(*entry->ai_addr));
  }
  ::freeaddrinfo(first);
  return resolution;
}

std::optional<SocketAddress> SocketAddress::Parse(const std::string& host, std::uint16_t port) {
  const Resolution resolution = Resolve(host, port, AI_NUMERICHOST);
  if (resolution.addresses.empty()) return std::nullopt;
  return resolution.addresses.front();
}

SocketAddress SocketAddress::From(const sockaddr& address) {
  SocketAddress copy;
  copy.storage_.ss_family = address.sa_family;
  std::memcpy(&copy.storage_, &address, copy.Size());
  return copy;
}

SocketAddress SocketAddress::LocalOf(int socket) {
  SocketAddress address;
  socklen_t size = sizeof address.storage_;
  ::getsockname(socket, reinterpret_cast<sockaddr*>(&address.storage_), &size);
  return address;
}

SocketAddress SocketAddress::PeerOf(int socket) {
  SocketAddress address;
  socklen_t size = sizeof address.storage_;
  ::getpeername(socket, reinterpret_cast<sockaddr*>(&address.storage_), &size);
  return address;
}

const sockaddr* SocketAddress::Get() const { return reinterpret_cast<const sockaddr*>(&storage_); }

socklen_t SocketAddress::Size() const {
  return Family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

std::string SocketAddress::Host() const {
  constexpr std::string_view kMapped = "::ffff:";
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(Get(), Size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  std::string host = text.data();
  if (host.starts_with(kMapped) && host.find('.') != std::string::npos) {
    host.erase(0, kMapped.size());
  }
  return host;
}

std::uint16_t SocketAddress::Port() const {
  return ntohs(Family() == AF_INET ? reinterpret_cast<const sockaddr_in&>(storage_).sin_port
                                   : reinterpret_cast<const sockaddr_in6&>(storage_).sin6_port);
}

}  // namespace dslaunch
