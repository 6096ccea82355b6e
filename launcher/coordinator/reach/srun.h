#pragma once

#include <memory>

#include "launcher/coordinator/reach/reach.h"

namespace dslaunch {

/// Starts the agents as one Slurm job step. They inherit this process's environment, less its
/// devices, and dial in with a credential that is made for the job and travels on srun's stdin.
[[nodiscard]] std::unique_ptr<Reach> ReachBySrun(ReachContext context);

}  // namespace dslaunch
