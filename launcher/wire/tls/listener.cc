#include "launcher/wire/tls/listener.h"

#include <netinet/in.h>
#include <spdlog/spdlog.h>

#include <cerrno>
#include <map>
#include <optional>
#include <system_error>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"
#include "launcher/wire/tls/address.h"
#include "launcher/wire/tls/channel.h"
#include "launcher/wire/tls/interfaces.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;

constexpr Duration kNoticeInterval = 10s;
constexpr Duration kAcceptRetry = 100ms;
// At the cap, a handshake this old gives up its place, so that idle peers cannot shut others out.
constexpr Duration kCrowdedTimeout = 1s;
constexpr Duration kCrowdPatience = 2s;
// The kernel lowers it to net.core.somaxconn.
constexpr int kBacklog = 65'535;

// Returns an invalid descriptor and sets `error` on failure.
UniqueFd ListenOn(const SocketAddress& address, int& error) {
  UniqueFd fd(::socket(address.Family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  const int off = 0;
  if (fd) {
    ::setsockopt(fd.Get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    ::setsockopt(fd.Get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  }
  if (fd && ::bind(fd.Get(), address.Get(), address.Size()) == 0 &&
      ::listen(fd.Get(), kBacklog) == 0) {
    return fd;
  }
  error = errno;
  return {};
}

}  // namespace

UniqueFd ListenOnTcp(const std::string& host, std::uint16_t port) {
  using Why = ListenError::Kind;
  const std::string failure = "cannot listen on " + (host.empty() ? fmt::format("port {}", port)
                                                                  : FormatEndpoint(host, port));
  const Resolution resolution =
      host.empty() ? Resolution{.addresses = {*SocketAddress::Parse("::", port),
                                              *SocketAddress::Parse("0.0.0.0", port)}}
                   : Resolve(host, port);
  if (resolution.addresses.empty()) {
    throw ListenError(Why::kNotOurAddress, failure + ": " + resolution.problem);
  }
  int error = 0;
  for (const SocketAddress& address : resolution.addresses) {
    if (UniqueFd fd = ListenOn(address, error)) return fd;
    if (error == EADDRINUSE) throw ListenError(Why::kAddressInUse, failure + ": it is in use");
  }
  if (error == EADDRNOTAVAIL) {
    throw ListenError(Why::kNotOurAddress, failure + ": it is not an address of this machine");
  }
  throw ListenError(Why::kOther, failure + ": " + ErrnoText(error));
}

class Listener::State {
 public:
  State(boost::asio::io_context& io, ListenOptions options,
        std::function<void(Connection)> on_connection)
      : io_(&io),
        options_(std::move(options)),
        on_connection_(std::move(on_connection)),
        socket_(std::in_place, io, ListenOnTcp(options_.address, options_.port)),
        port_(SocketAddress::LocalOf(socket_->Get()).Port()),
        retry_(io),
        crowded_(io),
        expiry_(io),
        closing_(io) {
    AwaitPeers();
  }

  ~State() {
    StopListening();
    for (const auto& [id, channel] : relays_) channel->Cut();
  }

  [[nodiscard]] std::uint16_t Port() const { return port_; }

  void Close(Duration patience, std::function<void()> done) {
    StopListening();
    on_closed_ = std::move(done);
    closing_.StartAfter(relays_.empty() ? 0s : patience, on_closed_);
  }

 private:
  struct Stranger {
    std::shared_ptr<Channel> channel;
    std::string address;
    Clock::time_point since;
  };

  void AwaitPeers() {
    if (socket_) socket_->WhenReadable([this] { Accept(); });
  }

  void Accept() {
    if (options_.crowd && strangers_.size() + relays_.size() >= *options_.crowd) {
      if (crowded_.IsRunning()) return;
      crowded_.StartAfter(kCrowdPatience, [this] {
        *options_.crowd *= 2;
        AwaitPeers();
      });
      return;
    }
    crowded_.Cancel();
    if (strangers_.size() >= options_.max_handshakes + options_.expected_peers) {
      const auto& [id, oldest] = *strangers_.begin();
      if (Clock::now() < oldest.since + kCrowdedTimeout) {
        retry_.StartAt(oldest.since + kCrowdedTimeout, [this] { AwaitPeers(); });
        return;
      }
      Drop(id, "it did not finish its handshake");
    }
    UniqueFd tcp(::accept4(socket_->Get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (tcp) {
      Greet(std::move(tcp));
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      Notice("cannot accept a connection: " + ErrnoText(errno));
      retry_.StartAfter(kAcceptRetry, [this] { AwaitPeers(); });
      return;
    }
    AwaitPeers();
  }

  void Greet(UniqueFd tcp) {
    const std::uint64_t id = ++last_id_;
    Stranger& stranger = strangers_[id];
    stranger.address = SocketAddress::PeerOf(tcp.Get()).Host();
    stranger.since = Clock::now();
    stranger.channel =
        Channel::Make(*io_, std::move(tcp), options_.credential, Channel::Role::kListener);
    stranger.channel->Handshake([this, id](std::optional<HandshakeFault> fault) {
      AwaitPeers();
      if (fault) {
        Drop(id, Describe(*fault));
      } else {
        Admit(id);
      }
    });
    if (!expiry_.IsRunning()) ExpireStrangers();
  }

  [[nodiscard]] std::string_view Describe(HandshakeFault fault) const {
    if (fault == HandshakeFault::kWrongKey) return "it has another key";
    // Health checks, and the losers of a dialer's race, hang up without a word.
    if (fault == HandshakeFault::kDropped) return "";
    return options_.credential ? "it is not a dslaunch peer with a key"
                               : "it is not a dslaunch peer running with --insecure";
  }

  void Admit(std::uint64_t id) {
    const std::shared_ptr<Channel> channel = strangers_.at(id).channel;
    Connection connection;
    try {
      connection = channel->StartRelay([this, id] {
        relays_.erase(id);
        AwaitPeers();
        if (relays_.empty() && closing_.IsRunning()) closing_.StartAfter(0s, on_closed_);
      });
    } catch (const std::system_error& error) {
      Drop(id, error.what());
      return;
    }
    strangers_.erase(id);
    relays_.emplace(id, channel);
    // A copy, because the callback may destroy the listener.
    const auto deliver = on_connection_;
    deliver(std::move(connection));
  }

  void ExpireStrangers() {
    while (!strangers_.empty()) {
      const auto& [id, oldest] = *strangers_.begin();
      const Clock::time_point deadline = oldest.since + options_.handshake_timeout;
      if (Clock::now() < deadline) {
        expiry_.StartAt(deadline, [this] { ExpireStrangers(); });
        return;
      }
      Drop(id, "it did not finish its handshake");
    }
  }

  void Drop(std::uint64_t id, std::string_view reason) {
    const auto entry = strangers_.extract(id);
    entry.mapped().channel->Cut();
    if (reason.empty()) return;
    Notice(fmt::format("refused a connection from {}: {}", entry.mapped().address, reason));
  }

  void Notice(const std::string& text) {
    if (Clock::now() < next_notice_) {
      ++unreported_;
      return;
    }
    next_notice_ = Clock::now() + kNoticeInterval;
    const std::size_t others = std::exchange(unreported_, 0);
    spdlog::warn("{}{}", text, others == 0 ? "" : fmt::format(" ({} more not shown)", others));
  }

  void StopListening() {
    socket_.reset();
    retry_.Cancel();
    crowded_.Cancel();
    expiry_.Cancel();
    while (!strangers_.empty()) Drop(strangers_.begin()->first, "");
  }

  boost::asio::io_context* io_;
  ListenOptions options_;
  std::function<void(Connection)> on_connection_;
  std::function<void()> on_closed_;
  std::optional<WatchedFd> socket_;
  std::uint16_t port_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, Stranger> strangers_;  // The oldest first.
  std::map<std::uint64_t, std::shared_ptr<Channel>> relays_;
  Clock::time_point next_notice_;
  std::size_t unreported_ = 0;
  Timer retry_;
  Timer crowded_;
  Timer expiry_;
  Timer closing_;
};

Listener::Listener(boost::asio::io_context& io, ListenOptions options,
                   std::function<void(Connection)> on_connection)
    : state_(std::make_unique<State>(io, std::move(options), std::move(on_connection))) {}

Listener::~Listener() = default;

std::uint16_t Listener::Port() const { return state_->Port(); }

void Listener::Close(Duration patience, std::function<void()> done) {
  state_->Close(patience, std::move(done));
}

}  // namespace dslaunch
