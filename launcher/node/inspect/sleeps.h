#pragma once

#include <sys/types.h>

#include <chrono>
#include <vector>

namespace dslaunch {

/// For each thread of the process that waits only for time, the longest that it may yet sleep.
[[nodiscard]] std::vector<std::chrono::duration<double>> ReadSleeps(pid_t pid);

}  // namespace dslaunch
