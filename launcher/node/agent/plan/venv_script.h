#pragma once

#include <filesystem>

#include "launcher/base/types.h"

namespace dslaunch {

/// What `environment` becomes when a shell (bash, else sh) sources `script`. Waits for the shell.
/// Throws NodeProblem, with the script's last words, if it is missing or fails.
[[nodiscard]] Environment SourceScript(const std::filesystem::path& script,
                                       const Environment& environment);

}  // namespace dslaunch
