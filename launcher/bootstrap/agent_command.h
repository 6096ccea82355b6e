#pragma once

#include <string>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/bootstrap/dial_route.h"
#include "launcher/bootstrap/route.h"

namespace dslaunch {

/// `dslaunch agent`: reads a ticket from stdin and does as it says. Returns the exit status. The
/// process must have one thread and no io_context.
[[nodiscard]] int RunAgentCommand(const AgentMain& agent_main);

struct SlurmNode {
  NodeId node = 0;
  std::string name;  ///< Slurm's NodeName.
};

/// What to write to srun's stdin, so that each `dslaunch agent` task dials in. A task is the node
/// that SLURMD_NODENAME names, or else `nodes[SLURM_NODEID]`. The bytes hold the credential.
[[nodiscard]] std::string MakeSrunTicket(const std::string& job_id, Duration start_timeout,
                                         const DialIn& coordinator,
                                         const std::vector<SlurmNode>& nodes);

}  // namespace dslaunch
