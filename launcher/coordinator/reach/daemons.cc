#include "launcher/coordinator/reach/reach.h"

#include <fcntl.h>

#include <cerrno>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/coordinator/reach/node_session.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/tls/dialer.h"
#include "launcher/wire/tls/interfaces.h"
#include "launcher/wire/tls/key_file.h"

namespace dslaunch {
namespace {

using Kind = SessionEnd::Kind;

// TCP's own retries grow far apart, so a fresh try finds a healed network sooner.
constexpr std::chrono::seconds kDaemonRedialTimeout(3);

/// What one node's sessions have learnt about its daemon.
struct DaemonFacts {
  std::string name;
  DialTarget target;
  bool said_goodbye = false;
};

class DaemonSession final : public NodeSession {
 public:
  DaemonSession(boost::asio::io_context& io, SessionOrders orders, SharedCredential credential,
                DaemonFacts& daemon)
      : NodeSession(io, std::move(orders)), daemon_(&daemon), dialer_(io, std::move(credential)) {
    SetWait(FormatEndpoint(daemon.target.hosts.front(), daemon.target.port) + " has not answered");
    dialer_.Dial(
        daemon.target, [this](Connection connection) { OnConnection(std::move(connection)); },
        [this](const DialFailure& failure) { OnFailure(failure); });
  }

  void Cut() override {
    if (relay_) relay_->Break();
  }

 protected:
  // If the agent is gone, the next session will find that out.
  void OnStreamEnd() override {
    Finish(Kind::kBroken, "its daemon closed the connection; see the daemon's log");
  }

 private:
  void OnConnection(Connection connection) {
    daemon_->target.hosts = {connection.remote_address};
    daemon_->target.timeout = kDaemonRedialTimeout;
    daemon_->said_goodbye = false;
    relay_ = std::move(connection.relay);
    relay_->WhenEnded(
        [this](Relay::End end) { daemon_->said_goodbye = end == Relay::End::kClosedThere; });
    UniqueFd copy(::fcntl(connection.socket.Get(), F_DUPFD_CLOEXEC, 0));
    if (!copy) {
      Finish(Kind::kBroken, "cannot use the connection: " + ErrnoText(errno));
      return;
    }
    OpenTunnel(std::move(connection.socket), std::move(copy));
    SendTicket();
    Orders().on_admitted(false);
  }

  void OnFailure(const DialFailure& failure) {
    using Fault = DialFailure::Kind;
    if (failure.kind == Fault::kWrongKey) {
      Finish(Kind::kFinal, failure.text + "; the daemon needs a copy of the launcher's key file");
    } else if (failure.kind == Fault::kRefused && daemon_->said_goodbye) {
      // One that was killed says no goodbye, and its agents wait for it to be restarted.
      Finish(Kind::kFinal, "its daemon was stopped");
    } else if (failure.kind == Fault::kRefused) {
      Finish(Kind::kBroken, failure.text + "; start `dslaunch daemon` there");
    } else {
      Finish(failure.kind == Fault::kDropped ? Kind::kBusy : Kind::kBroken, failure.text);
    }
  }

  DaemonFacts* daemon_;
  Dialer dialer_;
  std::shared_ptr<Relay> relay_;
};

class DaemonOpener final : public SessionOpener {
 public:
  explicit DaemonOpener(const ReachContext& context)
      : io_(context.io), credential_(LoadKeyFile(context.job->key_file)) {
    for (const Host& host : context.job->hosts) {
      daemons_.push_back({.name = host.name,
                          .target = {.hosts = {host.name},
                                     .port = host.port.value_or(kDefaultDaemonPort),
                                     .timeout = context.job->timeouts.start}});
    }
  }

  std::unique_ptr<NodeSession> Open(SessionOrders orders) override {
    DaemonFacts& daemon = daemons_.at(orders.node);
    if (orders.is_retry && orders.ticket.has_start()) {
      daemon.target.hosts = {daemon.name};  // It may come back at another address.
      daemon.target.timeout = kDaemonRedialTimeout;
    }
    return std::make_unique<DaemonSession>(*io_, std::move(orders), credential_, daemon);
  }

 private:
  boost::asio::io_context* io_;
  SharedCredential credential_;
  std::vector<DaemonFacts> daemons_;
};

}  // namespace

std::unique_ptr<Reach> ReachByDaemons(const ReachContext& context) {
  return ReachByTunnels(context, std::make_unique<DaemonOpener>(context));
}

}  // namespace dslaunch
