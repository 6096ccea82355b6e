#pragma once

#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Call it once the nodes are settled, since an elastic job restarts by default.
void ReadRestartFlags(Arguments& arguments, JobDescription& job);

}  // namespace dslaunch
