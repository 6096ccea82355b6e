#pragma once

#include "launcher/command/flags/command_line.h"

namespace dslaunch {

/// Enters the folder that the job was started in, and reads its flags again. Throws UsageError.
[[nodiscard]] Command PrepareRerun(const RerunCommand& command);

}  // namespace dslaunch
