#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/cli/job_description.h"

namespace dslaunch {

/// What lets a job outlive trouble: restarts, the hang timeout and --detach. Call it once the
/// nodes and stdin are settled.
void ReadSurvivalFlags(Arguments& arguments, JobDescription& job);

}  // namespace dslaunch
