#pragma once

#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// The job's name, progress patterns, hooks and metrics. Throws UsageError.
void ReadWatchFlags(Arguments& arguments, const Environment& environment, JobDescription& job);

}  // namespace dslaunch
