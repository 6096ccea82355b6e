#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "dslaunch/v1/ticket.pb.h"
#include "launcher/base/timer.h"
#include "launcher/coordinator/reach/reach.h"
#include "launcher/model/placement/host.h"
#include "launcher/wire/tunnel/tunnel.h"

namespace dslaunch {

struct SessionEnd {
  enum class Kind : std::uint8_t {
    kBusy,    ///< Turned away before anything ran; worth another try.
    kBroken,  ///< An agent that was running may still be.
    kFinal,
  };

  Kind kind;
  std::string reason;
};

struct SessionOrders {
  NodeId node = 0;
  Host host;
  v1::Ticket ticket;  ///< Without its manifest, which all nodes share.
  std::shared_ptr<const v1::Manifest> staged;
  bool is_retry = false;  ///< The node has been lost before.

  /// We are past the node's authentication. A gateway, such as a jump host, limits how many may
  /// be short of that point at once.
  std::function<void(bool through_gateway)> on_admitted;
  std::function<void(UniqueFd)> on_connection;
  /// The last event, and the only one that may destroy the session.
  std::function<void(SessionEnd)> on_end;
};

/// One run of `dslaunch agent` on a node, seen from the launcher. A subclass reaches the node;
/// this holds the conversation. Destroying it looks to the node like the launcher's exit.
class NodeSession {
 public:
  NodeSession(boost::asio::io_context& io, SessionOrders orders);
  NodeSession(const NodeSession&) = delete;
  NodeSession& operator=(const NodeSession&) = delete;
  virtual ~NodeSession() = default;

  /// Makes the destruction that must follow look like a broken network, so the agent carries on.
  virtual void Cut() = 0;

  /// See Tunnel.
  void HangUp();
  void HangUpWhenUnused();

  /// Whether an agent may have been started.
  [[nodiscard]] bool HasSentTicket() const { return has_sent_ticket_; }
  [[nodiscard]] const std::string& DescribeWait() const { return wait_; }

 protected:
  virtual void OnWord(const WordReader::Line& line);
  virtual void OnStreamEnd() = 0;

  Tunnel& OpenTunnel(UniqueFd to_node, UniqueFd from_node);
  void SendTicket();
  void SetWait(std::string wait) { wait_ = std::move(wait); }

  /// The first call counts. It is reported from the loop.
  void Finish(SessionEnd::Kind kind, std::string reason);

  [[nodiscard]] const SessionOrders& Orders() const { return orders_; }

 private:
  boost::asio::io_context* io_;
  SessionOrders orders_;
  std::optional<Tunnel> tunnel_;
  std::string wait_;
  bool has_sent_ticket_ = false;
  Timer finish_;
};

/// A way to run `dslaunch agent` on a node.
class SessionOpener {
 public:
  SessionOpener() = default;
  SessionOpener(const SessionOpener&) = delete;
  SessionOpener& operator=(const SessionOpener&) = delete;
  virtual ~SessionOpener() = default;

  /// Throws if the session cannot even begin.
  [[nodiscard]] virtual std::unique_ptr<NodeSession> Open(SessionOrders orders) = 0;

  /// For when every session has been destroyed.
  virtual void Close() {}
};

/// Starts each node's agent through one session, and opens another to it whenever that one breaks
/// or goes silent. Throws UsageError if a --stage path cannot be read.
[[nodiscard]] std::unique_ptr<Reach> ReachByTunnels(const ReachContext& context,
                                                    std::unique_ptr<SessionOpener> opener);

}  // namespace dslaunch
