#include "launcher/wire/tls/address.h"

#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

namespace dslaunch {
namespace {

Resolution GetAddresses(const std::string& host, std::uint16_t port, int flags) {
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

}  // namespace

std::optional<SocketAddress> SocketAddress::Parse(const std::string& host, std::uint16_t port) {
  const Resolution resolution = GetAddresses(host, port, AI_NUMERICHOST);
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

Resolution Resolve(const std::string& host, std::uint16_t port) {
  return GetAddresses(host, port, 0);
}

struct NameLookup::Answer {
  Resolution resolution;
  std::atomic<bool> is_ready = false;
};

NameLookup::NameLookup(boost::asio::io_context& io, std::string host, std::uint16_t port,
                       std::function<void(Resolution)> done) {
  auto [ours, theirs] = MakeSocketPair();
  finished_.emplace(io, std::move(ours));
  const auto answer = std::make_shared<Answer>();
  std::thread([answer, host = std::move(host), port, wake = std::move(theirs)] {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
    answer->resolution = Resolve(host, port);
    answer->is_ready = true;
    ::shutdown(wake.Get(), SHUT_RDWR);
  }).detach();
  Await(answer, std::move(done));
}

void NameLookup::Await(std::shared_ptr<Answer> answer, std::function<void(Resolution)> done) {
  finished_->WhenReadable([this, answer = std::move(answer), done = std::move(done)] {
    if (answer->is_ready) {
      done(std::move(answer->resolution));
    } else {
      Await(answer, done);
    }
  });
}

}  // namespace dslaunch
