#pragma once

#include "launcher/command/flags/jobs_command.h"

namespace dslaunch {

/// `dslaunch report`. Returns the exit status, and throws as RunJobsCommand does.
[[nodiscard]] int RunReport(const JobsCommand& command, const Environment& environment);

}  // namespace dslaunch
