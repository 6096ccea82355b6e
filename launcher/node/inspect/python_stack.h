#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "launcher/base/proc.h"
#include "launcher/node/inspect/stack_text.h"

namespace dslaunch {

[[nodiscard]] bool IsPython(const std::vector<Mapping>& mappings);

/// Reads the main thread's frames out of the memory of a CPython 3.9 to 3.14, which goes on
/// running, or stays stopped, and never knows. Throws std::runtime_error with why it cannot.
[[nodiscard]] Frames ReadPythonStack(pid_t pid, const std::vector<Mapping>& mappings);

/// The line of the instruction `offset` bytes into a function, by Python 3.`minor`'s line table.
[[nodiscard]] std::int64_t FindPythonLine(int minor, std::string_view table,
                                          std::int64_t first_line, std::int64_t offset);

}  // namespace dslaunch
