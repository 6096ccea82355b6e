#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "launcher/base/fd.h"
#include "launcher/base/types.h"
#include "launcher/wire/streams/parent.h"

namespace dslaunch {

/// Each coordinator numbers its tunnels to an agent above all of its predecessors'.
[[nodiscard]] inline std::uint32_t FirstTunnelSerial(std::uint64_t epoch) {
  constexpr std::uint32_t kSerialsPerEpoch = 1U << 20U;
  return epoch == 0 ? 0 : static_cast<std::uint32_t>(epoch - 1) * kSerialsPerEpoch;
}

/// The agent's side of a Reach: where its connections to the coordinator come from.
class Route {
 public:
  struct Events {
    /// A Unix socket that leads to the coordinator. It replaces the one before.
    std::function<void(UniqueFd)> on_connection;
    /// It is certain that the coordinator is gone, or will never accept us. When in doubt a route
    /// says nothing, and the lease decides.
    std::function<void(std::string reason)> on_failure;
    /// In place of a connection: its lanes, already open.
    std::function<void(Lanes)> on_lanes;
  };

  Route() = default;
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;
  virtual ~Route() = default;

  /// Keeps trying until there is a first connection.
  virtual void Start(Events events) = 0;

  /// The connection has broken, or is only silent. Repeated every heartbeat until one works.
  virtual void Reconnect(bool broken) = 0;

  /// We obey this coordinator now, so no connection of an earlier one may replace its own.
  virtual void OnEpoch(std::uint64_t /*epoch*/) {}

  /// Whether it makes the connections itself, so that whoever answers may be of another job.
  [[nodiscard]] virtual bool Dials() const { return false; }

  /// Why there is no connection yet, such as "10.0.0.1:29400 refuses connections".
  [[nodiscard]] virtual std::string DescribeWait() const = 0;
};

/// What an agent process is started with.
struct AgentOrders {
  std::string job_id;
  NodeId node = 0;
  Duration start_timeout{};
  /// Called once, after the agent has forked its keeper.
  std::function<std::unique_ptr<Route>(boost::asio::io_context&)> make_route;
  MakeParent make_parent;
};

/// Turns the calling process into an agent and returns its exit status: 0 if the coordinator
/// dismissed it. The process must have one thread and no io_context in use.
using AgentMain = std::function<int(AgentOrders)>;

}  // namespace dslaunch
