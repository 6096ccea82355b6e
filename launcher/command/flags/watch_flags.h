#pragma once

#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

// Both throw UsageError.

void ReadNameAndHooks(Arguments& arguments, const Environment& environment, JobDescription& job);

/// Those, the progress patterns and --metrics.
void ReadWatchFlags(Arguments& arguments, const Environment& environment, JobDescription& job);

}  // namespace dslaunch
