#pragma once

#include "launcher/wire/streams/route.h"

namespace dslaunch {

/// `dslaunch agent`: reads a ticket from stdin and does as it says. Returns the exit status. The
/// process must have one thread and no io_context.
[[nodiscard]] int RunAgentCommand(const AgentMain& agent_main);

}  // namespace dslaunch
