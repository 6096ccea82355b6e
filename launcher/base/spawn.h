#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/base/types.h"

namespace dslaunch {

struct SpawnOptions {
  std::string executable;  ///< A path: nothing is searched.
  std::vector<std::string> argv;
  Environment environment;
  int stdin_fd = 0;
  int stdout_fd = 1;
  int stderr_fd = 2;
  /// If false, it gets only a process group. It can then never take a terminal as its own.
  bool leads_session = true;
  /// Sent to the child if the spawning thread dies; 0 for none.
  int parent_death_signal = 0;
  /// Runs in the child just before exec, sharing our memory: system calls only. Returns an errno.
  std::function<int()> before_exec;
};

/// Starts a program in a session of its own, so that the terminal's signals reach only the
/// launcher. It gets three descriptors, default signal handling and the open-file limit that we
/// were started with. The caller reaps it. Throws std::system_error with exec's errno.
[[nodiscard]] pid_t Spawn(const SpawnOptions& options);

/// Lifts our own soft limit on open files to the hard one.
void RaiseOpenFileLimit();

/// The wait status of a child that has been killed or is exiting. Nothing if it takes over a
/// second: a child in a frozen cgroup does not die, and a debugger holds on to one that has.
std::optional<int> ReapDyingChild(pid_t child);

}  // namespace dslaunch
