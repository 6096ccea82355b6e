#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/cli/job_description.h"

namespace dslaunch {

/// Call it once the nodes are settled, since an elastic job restarts by default.
void ReadRestartFlags(Arguments& arguments, JobDescription& job);

}  // namespace dslaunch
