#include "launcher/coordinator/reach/reach.h"

#include <fcntl.h>

#include <cerrno>
#include <map>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/coordinator/reach/node_session.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/tls/dialer.h"
#include "launcher/wire/tls/interfaces.h"

namespace dslaunch {
namespace {

using Kind = SessionEnd::Kind;

// TCP's own retries grow far apart, so a fresh try finds a healed network sooner.
constexpr std::chrono::seconds kDaemonRedialTimeout(3);
// The coordinator tries next, and needs time for that.
constexpr Duration kParentsDialTimeout = std::chrono::seconds(5);

/// What one node's sessions have learnt about its daemon.
struct DaemonFacts {
  DialTarget target;
  bool is_dialled_by_parent = false;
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
    if (daemon_->is_dialled_by_parent) relay_->BreakOnExit();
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
  DaemonOpener(const ReachContext& context, SharedCredential key)
      : io_(context.io),
        credential_(std::move(key)),
        is_parent_(context.is_parent),
        timeout_(is_parent_ ? kParentsDialTimeout : context.job->timeouts.start) {}

  std::unique_ptr<NodeSession> Open(SessionOrders orders) override {
    const DaemonFacts known{.target = {.hosts = {orders.host.name},
                                       .port = orders.host.port.value_or(kDefaultDaemonPort),
                                       .timeout = timeout_},
                            .is_dialled_by_parent = is_parent_};
    DaemonFacts& daemon = daemons_.try_emplace(orders.node, known).first->second;
    if (orders.is_retry && orders.ticket.has_start()) {
      daemon.target.hosts = {orders.host.name};  // It may come back at another address.
      daemon.target.timeout = kDaemonRedialTimeout;
    }
    return std::make_unique<DaemonSession>(*io_, std::move(orders), credential_, daemon);
  }

 private:
  boost::asio::io_context* io_;
  SharedCredential credential_;
  bool is_parent_;
  Duration timeout_;
  std::map<NodeId, DaemonFacts> daemons_;
};

}  // namespace

std::unique_ptr<Reach> ReachByDaemons(const ReachContext& context, SharedCredential key) {
  return ReachByTunnels(context, std::make_unique<DaemonOpener>(context, std::move(key)));
}

}  // namespace dslaunch
