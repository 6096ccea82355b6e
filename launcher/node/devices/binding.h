#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/node/devices/cpu_layout.h"

namespace dslaunch {

/// One rank's part of the machine.
struct CpuShare {
  std::vector<std::uint32_t> cpus;  ///< Ascending.
  std::vector<std::uint32_t> memory_nodes;
  std::uint32_t threads = 1;  ///< How many it can keep busy without crowding another rank.
};

/// Consecutive shares of whole cores, all the same size, so that no rank holds the others up.
/// With more ranks than cores, hardware threads are shared out. Throws UsageError if too few.
[[nodiscard]] std::vector<CpuShare> EqualShares(const CpuLayout& layout, std::uint32_t ranks);

/// A share for each of `homes`, by one of torchrun's --numa-binding rules. A home is a GPU's NUMA
/// node; those that are unknown or have no allowed core are spread over the nodes in order.
/// Throws UsageError if an exclusive share would be empty.
[[nodiscard]] std::vector<CpuShare> NumaShares(
    const CpuLayout& layout, v1::CpuBinding::Rule rule,
    const std::vector<std::optional<std::uint32_t>>& homes);

}  // namespace dslaunch
