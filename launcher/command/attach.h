#pragma once

#include "launcher/base/types.h"
#include "launcher/command/flags/jobs_command.h"

namespace dslaunch {

/// `dslaunch attach`: joins this terminal to a rank's debugger. Returns the exit status, and throws
/// if the job refuses.
[[nodiscard]] int RunAttach(const JobsCommand& command, const Environment& environment);

}  // namespace dslaunch
