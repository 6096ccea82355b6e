#pragma once

#include <string>
#include <vector>

namespace dslaunch {

/// Prepares the process, runs the subcommand or job that `argv` names, and returns the exit status.
[[nodiscard]] int RunCommandLine(const std::vector<std::string>& argv);

}  // namespace dslaunch
