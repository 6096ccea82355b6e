#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <vector>

namespace dslaunch {

/// For a thread that waits only for time, the longest that it may yet sleep.
[[nodiscard]] std::optional<std::chrono::duration<double>> ReadSleep(pid_t thread);

/// That of each such thread of the process.
[[nodiscard]] std::vector<std::chrono::duration<double>> ReadSleeps(pid_t pid);

}  // namespace dslaunch
