#pragma once

#include "launcher/command/flags/jobs_command.h"

namespace dslaunch {

/// `dslaunch ps`, `status`, `logs`, `wait`, `stop` or `stacks`. Returns the exit status. Throws
/// UsageError if the job is not found, and another exception if it cannot do what was asked, or
/// ReaderLeft.
[[nodiscard]] int RunJobsCommand(const JobsCommand& command, const Environment& environment);

}  // namespace dslaunch
