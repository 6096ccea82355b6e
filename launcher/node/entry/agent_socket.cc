#include "launcher/node/entry/agent_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <list>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"
#include "launcher/wire/tunnel/ticket.h"

namespace dslaunch {
namespace {

constexpr std::chrono::milliseconds kAcceptRetry(100);

struct Hello {
  std::uint32_t call;
  std::uint32_t serial;
};

// Applies bind or connect to a new socket. Returns none on failure.
UniqueFd OpenAbstract(const std::string& name, int (*operation)(int, const sockaddr*, socklen_t)) {
  UniqueFd fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd) ThrowErrno("cannot make a socket");
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size);
  if (operation(fd.Get(), reinterpret_cast<const sockaddr*>(&address), length) != 0) return {};
  return fd;
}

UniqueFd ListenAbstract(const std::string& name) {
  UniqueFd fd = OpenAbstract(name, ::bind);
  if (!fd || ::listen(fd.Get(), SOMAXCONN) != 0) ThrowErrno("cannot listen on @" + name);
  return fd;
}

class TunnelRoute final : public Route {
 public:
  TunnelRoute(boost::asio::io_context& io, const std::string& name)
      : io_(&io), listener_(io, ListenAbstract(name)), retry_(io) {}

  void Start(Events events) override {
    events_ = std::move(events);
    AwaitCaller();
  }

  // Only the coordinator can open a tunnel, and it misses the same heartbeats.
  void Reconnect(bool /*broken*/) override {}

  [[nodiscard]] std::string DescribeWait() const override {
    return "the launcher has not connected";
  }

 private:
  using Caller = std::list<WatchedFd>::iterator;

  void AwaitCaller() {
    listener_.WhenReadable([this] {
      UniqueFd fd(::accept4(listener_.Get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!fd && errno != EAGAIN) {
        retry_.StartAfter(kAcceptRetry, [this] { AwaitCaller(); });
        return;
      }
      if (fd && PeerIsOurUser(fd.Get())) {
        AwaitHello(callers_.emplace(callers_.end(), *io_, std::move(fd)));
      }
      AwaitCaller();
    });
  }

  void AwaitHello(Caller caller) {
    caller->WhenReadable([this, caller] {
      Hello hello{};
      const ssize_t size = ::recv(caller->Get(), &hello, sizeof hello, 0);
      if (size < 0 && errno == EAGAIN) {
        AwaitHello(caller);
        return;
      }
      UniqueFd fd(::fcntl(caller->Get(), F_DUPFD_CLOEXEC, 0));
      callers_.erase(caller);
      if (size == sizeof hello && ::send(fd.Get(), "+", 1, MSG_NOSIGNAL) == 1) {
        Answer(hello, std::move(fd));
      }
    });
  }

  void Answer(Hello hello, UniqueFd fd) {
    if (hello.serial < serial_) return;
    const auto call = static_cast<AgentCall>(hello.call);
    if (call == AgentCall::kConnect) {
      serial_ = hello.serial;
      events_.on_connection(std::move(fd));
    } else if (call == AgentCall::kLauncherGone) {
      events_.on_failure("the launcher has exited");
    }
  }

  boost::asio::io_context* io_;
  WatchedFd listener_;
  Timer retry_;
  Events events_;
  std::list<WatchedFd> callers_;
  std::uint32_t serial_ = 0;
};

}  // namespace

UniqueFd CallAgent(const std::string& name, AgentCall call, std::uint32_t serial) {
  UniqueFd fd = OpenAbstract(name, ::connect);
  const Hello hello{.call = static_cast<std::uint32_t>(call), .serial = serial};
  const bool is_taken = fd && PeerIsOurUser(fd.Get()) &&
                        ::send(fd.Get(), &hello, sizeof hello, MSG_NOSIGNAL) == sizeof hello &&
                        !ReadUpTo(fd.Get(), 1).empty();
  return is_taken ? std::move(fd) : UniqueFd();
}

std::unique_ptr<Route> MakeTunnelRoute(boost::asio::io_context& io, const std::string& name) {
  return std::make_unique<TunnelRoute>(io, name);
}

}  // namespace dslaunch
