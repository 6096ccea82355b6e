#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "launcher/base/fd.h"
#include "launcher/wire/streams/route.h"

// A tunnelled agent outlives the ssh session that started it. Each session, the first included,
// reaches it through an abstract Unix socket, where both sides check that the other is our user.

namespace dslaunch {

enum class AgentCall : std::uint8_t {
  kConnect = 1,   ///< The socket becomes the agent's connection, unless it has had a later one.
  kProbe,         ///< Only asks whether it is there.
  kLauncherGone,  ///< Ignored if the agent has moved on to a later connection.
};

/// Waits until the agent has taken the call. Returns no socket if the agent is gone.
[[nodiscard]] UniqueFd CallAgent(const std::string& name, AgentCall call, std::uint32_t serial);

/// The agent's side. It listens at once.
[[nodiscard]] std::unique_ptr<Route> MakeTunnelRoute(boost::asio::io_context& io,
                                                     const std::string& name);

}  // namespace dslaunch
