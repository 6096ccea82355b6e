#pragma once

#include "launcher/command/flags/jobs_command.h"
#include "launcher/command/records/known_job.h"

namespace dslaunch {

/// `dslaunch logs`: shows the kept output as the job's own console would have.
void ReplayOutput(KnownJob job, const JobsCommand& command, const Environment& environment);

}  // namespace dslaunch
