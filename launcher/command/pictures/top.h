#pragma once

#include "launcher/command/flags/jobs_command.h"

namespace dslaunch {

/// `dslaunch top`. Returns the exit status, and throws as RunJobsCommand does.
[[nodiscard]] int RunTop(const JobsCommand& command, const Environment& environment);

}  // namespace dslaunch
