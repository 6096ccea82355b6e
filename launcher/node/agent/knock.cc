#include "launcher/node/agent/knock.h"

#include <openssl/crypto.h>
#include <sys/socket.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "launcher/wire/tls/address.h"
#include "launcher/wire/tls/interfaces.h"
#include "launcher/wire/tls/listener.h"

namespace dslaunch {
namespace {

constexpr std::size_t kMostVisitors = 512;
constexpr Duration kKnockAcceptRetry{100};
/// So that the knocker reports only what the listener has already noted.
constexpr std::string_view kWelcome = "+";

std::string_view FirstHalf(std::string_view secret) { return secret.substr(0, secret.size() / 2); }
std::string_view SecondHalf(std::string_view secret) { return secret.substr(secret.size() / 2); }

bool SayWords(const WatchedFd& socket, std::string_view words) {
  return ::send(socket.Get(), words.data(), words.size(), MSG_NOSIGNAL) == std::ssize(words);
}

/// Whether the peer has said these words, which are far too few to be split. Nothing if it is
/// still silent.
std::optional<bool> HasSaid(const WatchedFd& socket, std::string_view words) {
  std::string heard(words.size(), '\0');
  const ssize_t size = ::recv(socket.Get(), heard.data(), heard.size(), 0);
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  return size == std::ssize(words) && CRYPTO_memcmp(heard.data(), words.data(), words.size()) == 0;
}

}  // namespace

KnockListener::KnockListener(boost::asio::io_context& io, std::string secret,
                             std::function<void(const std::string&)> on_knocker)
    : io_(&io),
      secret_(std::move(secret)),
      on_knocker_(std::move(on_knocker)),
      socket_(io, ListenOnTcp("", 0)),
      retry_(io) {
  Accept();
}

std::uint16_t KnockListener::Port() const { return SocketAddress::LocalOf(socket_.Get()).Port(); }

void KnockListener::Accept() {
  UniqueFd tcp(::accept4(socket_.Get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (tcp) {
    if (visitors_.size() == kMostVisitors) visitors_.pop_front();
    const auto visitor = visitors_.emplace(visitors_.end(), *io_, std::move(tcp));
    SayWords(*visitor, FirstHalf(secret_));
    visitor->WhenReadable([this, visitor] { Hear(visitor); });
  } else if (errno != EAGAIN) {
    retry_.StartAfter(kKnockAcceptRetry, [this] { Accept(); });
    return;
  }
  socket_.WhenReadable([this] { Accept(); });
}

void KnockListener::Hear(Visitor visitor) {
  const std::optional<bool> is_ours = HasSaid(*visitor, SecondHalf(secret_));
  if (!is_ours) {
    visitor->WhenReadable([this, visitor] { Hear(visitor); });
    return;
  }
  if (*is_ours) {
    on_knocker_(SocketAddress::PeerOf(visitor->Get()).Host());
    SayWords(*visitor, kWelcome);
  }
  visitors_.erase(visitor);
}

Knocker::Knocker(boost::asio::io_context& io, v1::Probe order, std::function<void(v1::Probed)> done)
    : order_(std::move(order)), done_(std::move(done)), deadline_(io) {
  const v1::Probe::Target& target = order_.targets(0);
  const auto address =
      SocketAddress::Parse(target.hosts(0), static_cast<std::uint16_t>(target.port()));
  UniqueFd tcp(address ? ::socket(address->Family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)
                       : -1);
  if (tcp && (::connect(tcp.Get(), address->Get(), address->Size()) == 0 || errno == EINPROGRESS)) {
    socket_.emplace(io, std::move(tcp));
    socket_->WhenReadable([this] { Hear(); });
  }
  deadline_.StartAfter(Duration(socket_ ? order_.timeout_ms() : 0), [this] { Finish(false); });
}

void Knocker::Hear() {
  const std::string& secret = order_.knock_secret();
  if (const auto is_right = HasSaid(*socket_, has_replied_ ? kWelcome : FirstHalf(secret))) {
    if (!*is_right || std::exchange(has_replied_, true)) {
      Finish(*is_right);
      return;
    }
    SayWords(*socket_, SecondHalf(secret));
  }
  socket_->WhenReadable([this] { Hear(); });
}

void Knocker::Finish(bool was_answered) {
  v1::Probed probed;
  v1::Probed::Result& result = *probed.add_results();
  result.set_node(order_.targets(0).node());
  if (was_answered) {
    v1::Probed::Path& path = *result.add_paths();
    path.set_remote_ip(order_.targets(0).hosts(0));
    const std::string local = SocketAddress::LocalOf(socket_->Get()).Host();
    for (const InterfaceAddress& own : ListInterfaceAddresses()) {
      if (own.address == local) path.set_local_interface(own.interface);
      if (!own.is_loopback) probed.add_own_ips(own.address);
    }
  }
  socket_.reset();
  deadline_.Cancel();
  done_(std::move(probed));
}

}  // namespace dslaunch
