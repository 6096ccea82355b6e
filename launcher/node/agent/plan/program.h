#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// The file to execute for `program`: itself, or Python. A bare name is looked for in
/// `own_folders`, on PATH, then in the working directory. Throws NodeProblem with 127 for what is
/// missing and 126 for what cannot be run.
[[nodiscard]] std::string FindExecutable(const v1::Program& program, const Environment& environment,
                                         const std::vector<std::filesystem::path>& own_folders);

}  // namespace dslaunch
