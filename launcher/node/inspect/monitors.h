#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "launcher/base/process_stat.h"

namespace dslaunch {

/// The command line, without the program.
[[nodiscard]] std::vector<std::string> ReadArguments(pid_t pid);

/// Whether it is a well-known program that reports for ever, such as `nvidia-smi -l` or `tail -f`.
[[nodiscard]] bool IsMonitor(const ProcessStat& process);

/// Whether it is `sleep`, or a command such as `date` or `grep` that dresses a monitor's output.
[[nodiscard]] bool AccompaniesMonitors(const ProcessStat& process);

/// Recognises `while :; do nvidia-smi; sleep 1; done` by the commands that the shell is seen to
/// run.
class MonitorLoop {
 public:
  /// The commands are brief, so call it often.
  void Glance(const ProcessStat& shell);

  [[nodiscard]] bool IsRecognised() const { return rounds_ >= 2; }

 private:
  int rounds_ = 0;  ///< Of a sleep and then a monitor, since any other command.
  bool has_slept_ = false;
  pid_t last_monitor_ = 0;
};

}  // namespace dslaunch
