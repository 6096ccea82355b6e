#pragma once

#include <string_view>
#include <vector>

#include "launcher/model/placement/host.h"

namespace dslaunch {

/// Reads a DeepSpeed, Open MPI, MPICH, PBS or Slurm-style hostfile from its raw bytes. Hosts come
/// in file order, each once; those with no slots are left out, and at least one remains. Throws
/// UsageError with `file_name`, the line and a caret.
[[nodiscard]] std::vector<Host> ParseHostfile(std::string_view bytes, std::string_view file_name);

}  // namespace dslaunch
