#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

namespace dslaunch {

/// A process that the kernel killed for lack of memory.
struct OomKill {
  pid_t pid = 0;
  std::string name;
  bool by_cgroup_limit = false;  ///< Otherwise the whole node had none left.
};

/// Reads one record of /dev/kmsg.
[[nodiscard]] std::optional<OomKill> ParseOomKill(std::string_view record);

}  // namespace dslaunch
