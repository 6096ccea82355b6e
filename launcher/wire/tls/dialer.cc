#include "launcher/wire/tls/dialer.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <list>
#include <optional>
#include <set>
#include <system_error>
#include <thread>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"
#include "launcher/wire/tls/address.h"
#include "launcher/wire/tls/channel.h"
#include "launcher/wire/tls/interfaces.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using Kind = DialFailure::Kind;

// Each address leads the next by this much, so the likeliest usually makes the only connection.
constexpr Duration kHeadStart = 50ms;

/// One name being looked up, or one address being tried.
struct Runner {
  std::string label;
  std::optional<Mailbox> lookup;
  std::optional<SocketAddress> address;
  bool has_started = false;
  std::optional<WatchedFd> connecting;
  std::shared_ptr<Channel> channel;
};

using Runners = std::list<Runner>;

// A socket that dials a free local port may be given that very port, and connect to itself.
bool IsConnectedToItself(int tcp) {
  const SocketAddress local = SocketAddress::LocalOf(tcp);
  const SocketAddress peer = SocketAddress::PeerOf(tcp);
  return local.Port() == peer.Port() && local.Host() == peer.Host();
}

}  // namespace

class Dialer::State {
 public:
  State(boost::asio::io_context& io, SharedCredential credential)
      : io_(&io), credential_(std::move(credential)), next_start_(io), deadline_(io) {}

  ~State() {
    Cancel();
    for (const auto& channel : relays_) channel->Cut();
  }

  void Dial(const DialTarget& target, std::function<void(Connection)> on_connection,
            std::function<void(DialFailure)> on_failure) {
    Cancel();
    on_connection_ = std::move(on_connection);
    on_failure_ = std::move(on_failure);
    failure_ = {.kind = Kind::kUnresolved,
                .text = target.hosts.empty() ? "no address is known" : ""};
    for (const std::string& host : target.hosts) AddHost(host, target.port);
    deadline_.StartAfter(target.timeout, [this] { TimeOut(); });
    next_start_.StartAfter(0s, [this] { Advance(); });
  }

  void Cancel() {
    for (const Runner& runner : runners_) {
      if (runner.channel) runner.channel->Cut();
    }
    runners_.clear();
    next_start_.Cancel();
    deadline_.Cancel();
  }

  [[nodiscard]] bool IsDialing() const { return deadline_.IsRunning(); }

 private:
  void AddHost(const std::string& host, std::uint16_t port) {
    const auto runner = runners_.emplace(runners_.end());
    runner->address = SocketAddress::Parse(host, port);
    runner->label = runner->address ? FormatEndpoint(host, port) : host;
    if (runner->address) return;
    runner->has_started = true;
    try {
      // Asio's resolver joins its thread, so that a dead name server would hold up our exit.
      const AllSignalsBlocked blocked;
      std::thread([this, runner, host, port, send = runner->lookup.emplace(*io_).MakeSender()] {
        send([this, runner, found = Resolve(host, port)] { OnResolved(runner, found); });
      }).detach();
    } catch (const std::system_error& error) {
      Retire(runner, Kind::kUnresolved, fmt::format("cannot be looked up ({})", error.what()));
    }
  }

  void OnResolved(Runners::iterator name, const Resolution& resolution) {
    if (resolution.addresses.empty()) {
      Fail(name, Kind::kUnresolved, fmt::format("does not resolve ({})", resolution.problem));
      return;
    }
    for (const SocketAddress& address : resolution.addresses) {
      const auto runner = runners_.emplace(name);
      runner->address = address;
      runner->label =
          fmt::format("{} ({})", FormatEndpoint(name->label, address.Port()), address.Host());
    }
    runners_.erase(name);
    Advance();
  }

  // Starts the next address, or reports failure if nothing is left.
  void Advance() {
    if (runners_.empty()) {
      Cancel();
      std::exchange(on_failure_, nullptr)(std::move(failure_));
      return;
    }
    const auto runner = std::ranges::find(runners_, false, &Runner::has_started);
    if (runner == runners_.end()) return;
    runner->has_started = true;
    next_start_.StartAfter(kHeadStart, [this] { Advance(); });

    const SocketAddress& address = *runner->address;
    UniqueFd tcp(::socket(address.Family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!tcp ||
        (::connect(tcp.Get(), address.Get(), address.Size()) != 0 && errno != EINPROGRESS)) {
      FailToConnect(runner, errno);
      return;
    }
    runner->connecting.emplace(*io_, std::move(tcp));
    runner->connecting->WhenWritable([this, runner] { OnConnectable(runner); });
  }

  void OnConnectable(Runners::iterator runner) {
    const int fd = runner->connecting->Get();
    int error = 0;
    socklen_t size = sizeof error;
    ::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error == 0 && SocketAddress::PeerOf(fd).Family() == AF_UNSPEC) {
      runner->connecting->WhenWritable([this, runner] { OnConnectable(runner); });
      return;
    }
    if (error == 0 && IsConnectedToItself(fd)) {
      // A reset leaves no TIME_WAIT on the port that the peer is about to listen on.
      const linger reset{.l_onoff = 1, .l_linger = 0};
      ::setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
      error = ECONNREFUSED;
    }
    UniqueFd tcp(error == 0 ? ::fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1);
    if (!tcp) {
      FailToConnect(runner, error == 0 ? errno : error);
      return;
    }
    runner->connecting.reset();
    runner->channel = Channel::Make(*io_, std::move(tcp), credential_, Channel::Role::kDialer);
    runner->channel->Handshake([this, runner](std::optional<HandshakeFault> fault) {
      if (fault) {
        FailHandshake(runner, *fault);
      } else {
        Win(runner);
      }
    });
  }

  void Win(Runners::iterator runner) {
    Connection connection;
    try {
      connection = runner->channel->StartRelay(
          [this, weak = std::weak_ptr(runner->channel)] { relays_.erase(weak.lock()); });
    } catch (const std::system_error& error) {
      FailToConnect(runner, error.code().value());
      return;
    }
    relays_.insert(std::move(runner->channel));
    Cancel();
    std::exchange(on_connection_, nullptr)(std::move(connection));
  }

  void FailToConnect(Runners::iterator runner, int error) {
    if (error == ECONNREFUSED) {
      Fail(runner, Kind::kRefused, "refuses connections");
    } else if (error == ETIMEDOUT) {
      Fail(runner, Kind::kTimedOut, "does not answer (timed out)");
    } else if (error == ECONNRESET || error == EPIPE) {
      FailHandshake(runner, HandshakeFault::kDropped);
    } else {
      Fail(runner, Kind::kNoRoute, fmt::format("cannot be reached ({})", ErrnoText(error)));
    }
  }

  void FailHandshake(Runners::iterator runner, HandshakeFault fault) {
    if (fault == HandshakeFault::kWrongKey) {
      Fail(runner, Kind::kWrongKey, "has another key");
    } else if (fault == HandshakeFault::kNotDslaunch) {
      Fail(runner, Kind::kNotDslaunch,
           credential_ ? "is not a dslaunch peer, or runs with --insecure"
                       : "is not a dslaunch peer, or runs with a key");
    } else {
      Fail(runner, Kind::kDropped,
           credential_ ? "hung up during the handshake"
                       : "hung up during the handshake (it may be running with a key)");
    }
  }

  void TimeOut() {
    while (!runners_.empty()) {
      const auto runner = runners_.begin();
      if (runner->lookup) {
        Retire(runner, Kind::kUnresolved, "does not resolve (timed out)");
      } else {
        Retire(runner, Kind::kTimedOut,
               runner->channel ? "accepts connections but does not answer (timed out)"
                               : "does not answer (timed out)");
      }
    }
    Advance();
  }

  void Fail(Runners::iterator runner, Kind kind, std::string_view what) {
    Retire(runner, kind, what);
    Advance();
  }

  void Retire(Runners::iterator runner, Kind kind, std::string_view what) {
    failure_.kind = std::max(failure_.kind, kind);
    failure_.text += fmt::format("{}{} {}", failure_.text.empty() ? "" : "; ", runner->label, what);
    if (runner->channel) runner->channel->Cut();
    runners_.erase(runner);
  }

  boost::asio::io_context* io_;
  SharedCredential credential_;
  std::function<void(Connection)> on_connection_;
  std::function<void(DialFailure)> on_failure_;
  Runners runners_;
  DialFailure failure_{};
  std::set<std::shared_ptr<Channel>> relays_;
  Timer next_start_;
  Timer deadline_;
};

Dialer::Dialer(boost::asio::io_context& io, SharedCredential credential)
    : state_(std::make_unique<State>(io, std::move(credential))) {}

Dialer::~Dialer() = default;

void Dialer::Dial(const DialTarget& target, std::function<void(Connection)> on_connection,
                  std::function<void(DialFailure)> on_failure) {
  state_->Dial(target, std::move(on_connection), std::move(on_failure));
}

bool Dialer::IsDialing() const { return state_->IsDialing(); }

}  // namespace dslaunch
