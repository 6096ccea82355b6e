#pragma once

#include <cstdint>

#include "launcher/base/process_stat.h"

namespace dslaunch {

/// What a process is to a signal that is meant for the program behind it.
enum class Wrapper : std::uint8_t {
  kNone,
  /// Passes no signal on, and unless it gets one itself goes on to its next command.
  kShell,
  /// Runs one command and ends with it, as `timeout` does. Given the signal, it would send it to
  /// the command's helpers too, or die and take the command's output with it.
  kRunner,
};

[[nodiscard]] Wrapper WrapperKindOf(const ProcessStat& process);

/// Whether its main thread is in a wait() for a child.
[[nodiscard]] bool WaitsForAChild(pid_t pid);

}  // namespace dslaunch
