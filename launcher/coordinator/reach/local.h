#pragma once

#include <memory>

#include "launcher/coordinator/reach/reach.h"
#include "launcher/wire/streams/route.h"

namespace dslaunch {

/// Forks an agent for each node at once, so the process must still have one thread. Forking spares
/// the agents the time that gRPC takes to load. Each is tied to us by a socket pair, which no other
/// process can reach and which closes the moment either side dies.
[[nodiscard]] std::unique_ptr<Reach> ForkLocalAgents(const ReachContext& context,
                                                     const AgentMain& agent_main);

}  // namespace dslaunch
