#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace dslaunch {

/// A physical core.
struct Core {
  std::vector<std::uint32_t> cpus;         ///< The OS numbers of its hardware threads.
  std::optional<std::uint32_t> numa_node;  ///< The OS number; unset if we may not allocate there.
  std::uint32_t socket = 0;
  std::uint32_t cache = 0;  ///< Equal for cores that share their last-level cache.
};

struct CpuLayout {
  std::vector<Core> cores;  ///< Neighbours in the machine are neighbours here.
  std::uint32_t numa_nodes = 1;
};

/// The part of this machine that `cpus` (ascending) covers, from hwloc. `synthetic` describes
/// another machine in hwloc's notation, such as "pack:2 numa:1 core:4 pu:2". Throws NodeProblem.
[[nodiscard]] CpuLayout LoadCpuLayout(const std::vector<std::uint32_t>& cpus,
                                      const char* synthetic = nullptr);

}  // namespace dslaunch
