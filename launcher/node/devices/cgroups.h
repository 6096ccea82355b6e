#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace dslaunch {

struct Cgroup {
  std::filesystem::path folder;
  bool is_v2 = false;
};

/// Those whose limits of `controller` hold for this process: its own, and all above it. In a
/// container, only the top one may be visible. /proc and /sys are found under `root`.
[[nodiscard]] std::vector<Cgroup> OwnCgroups(std::string_view controller,
                                             const std::filesystem::path& root);

}  // namespace dslaunch
