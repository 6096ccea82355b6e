#pragma once

#include <cstdint>
#include <string>

#include "launcher/wire/streams/route.h"

// The node's end of a tunnel: a process that relays between its stdin and stdout and the agent.
// Both functions return its exit status, which is kAgentGoneStatus if the agent is no more.

namespace dslaunch {

/// Forks the agent, in a session of its own so that it outlives a broken ssh, and relays for it.
/// In the forked process this returns what `agent_main` does.
[[nodiscard]] int StartAgent(const std::string& socket_name, AgentOrders orders,
                             const AgentMain& agent_main);

[[nodiscard]] int AttachToAgent(const std::string& socket_name, std::uint32_t serial);

}  // namespace dslaunch
