#pragma once

#include <cstdint>
#include <filesystem>

namespace dslaunch {

/// In bytes. Cached files count as available.
struct MemoryRoom {
  std::uint64_t total = 0;
  std::uint64_t available = 0;
};

/// Of the machine, or of this process's cgroup if less is available there. /proc and /sys are found
/// under `root`.
[[nodiscard]] MemoryRoom MeasureMemory(const std::filesystem::path& root = "/");

}  // namespace dslaunch
