#include "launcher/node/entry/agent_socket.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/unix_socket.h"
#include "launcher/base/watched_fd.h"

namespace dslaunch {
namespace {

struct Hello {
  std::uint32_t call;
  std::uint32_t serial;
};

UniqueFd ListenAbstract(const std::string& name) {
  UniqueFd fd = ListenOnUnixSocket('\0' + name);
  if (!fd) ThrowErrno("cannot listen on @" + name);
  return fd;
}

class TunnelRoute final : public Route {
 public:
  TunnelRoute(boost::asio::io_context& io, const std::string& name)
      : acceptor_(io, ListenAbstract(name), [this, &io](UniqueFd fd) {
          AwaitHello(callers_.emplace(callers_.end(), io, std::move(fd)));
        }) {}

  void Start(Events events) override { events_ = std::move(events); }

  // Only the coordinator can open a tunnel, and it misses the same heartbeats.
  void Reconnect(bool /*broken*/) override {}

  void OnEpoch(std::uint64_t epoch) override {
    serial_ = std::max(serial_, FirstTunnelSerial(epoch));
  }

  [[nodiscard]] std::string DescribeWait() const override {
    return "the launcher has not connected";
  }

 private:
  using Caller = std::list<WatchedFd>::iterator;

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

  UnixAcceptor acceptor_;
  Events events_;
  std::list<WatchedFd> callers_;
  std::uint32_t serial_ = 0;
};

}  // namespace

UniqueFd CallAgent(const std::string& name, AgentCall call, std::uint32_t serial) {
  UniqueFd fd = ConnectUnixSocket('\0' + name);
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
