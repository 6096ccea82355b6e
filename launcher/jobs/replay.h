#pragma once

#include "launcher/cli/jobs_command.h"
#include "launcher/jobs/known_job.h"

namespace dslaunch {

/// `dslaunch logs`: shows the kept output as the job's own console would have.
void ReplayOutput(KnownJob job, const JobsCommand& command, const Environment& environment);

}  // namespace dslaunch
