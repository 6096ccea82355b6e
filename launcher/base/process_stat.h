#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// Nothing here reads a process's memory, so it answers even for one that is stuck in a driver.
namespace dslaunch {

/// /proc/PID/stat.
struct ProcessStat {
  pid_t pid = 0;
  std::string name;
  char state = 0;
  pid_t parent = 0;
  pid_t group = 0;
  pid_t session = 0;
  std::uint64_t ticks = 0;  ///< Of CPU time, with that of the children that it has reaped.
  std::uint64_t threads = 0;
  std::uint64_t pages = 0;
  std::uint64_t blocked = 0;
  std::uint64_t ignored = 0;
  std::uint64_t caught = 0;

  /// A zombie may be only the first thread of a process that goes on.
  [[nodiscard]] bool IsLive() const { return (state != 'Z' && state != 'X') || threads > 1; }
  [[nodiscard]] bool Blocks(int signal) const { return Has(blocked, signal); }
  [[nodiscard]] bool Ignores(int signal) const { return Has(ignored, signal); }
  [[nodiscard]] bool Catches(int signal) const { return Has(caught, signal); }

 private:
  static bool Has(std::uint64_t set, int signal) { return ((set >> (signal - 1)) & 1U) != 0; }
};

[[nodiscard]] std::optional<ProcessStat> ParseStat(std::string_view text);

/// Nothing if the process is gone.
[[nodiscard]] std::optional<ProcessStat> ReadStat(pid_t pid);

/// Both include zombies. Parents come before their children. The `spared` are left out, with
/// their own descendants.
[[nodiscard]] std::vector<pid_t> ListChildren(pid_t parent);
[[nodiscard]] std::vector<pid_t> ListDescendants(pid_t ancestor,
                                                 const std::set<pid_t>& spared = {});

[[nodiscard]] std::vector<pid_t> LiveChildren(pid_t parent);
[[nodiscard]] std::vector<ProcessStat> ReadLiveDescendants(pid_t ancestor,
                                                           const std::set<pid_t>& spared = {});

/// Where /proc/PID/NAME leads, such as "pipe:[81]" for "fd/0". Empty if it cannot be read.
[[nodiscard]] std::string ReadProcLink(pid_t pid, std::string_view name);

}  // namespace dslaunch
