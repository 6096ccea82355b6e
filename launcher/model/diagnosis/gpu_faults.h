#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

/// Whether it reports a fault of the GPU's own that ends its programs.
[[nodiscard]] bool IsHardwareXid(std::uint32_t code);

/// Whether the node's GPUs are worth a look, by what the rank said.
[[nodiscard]] bool ConcernsGpus(const v1::RankEnded& end);

/// A clause such as "GPU 3 fell off the bus (Xid 79)", if the rank's end is the node's fault. For a
/// rank that we stopped, if the node has a fault that would have held it up.
[[nodiscard]] std::optional<std::string> FindNodeFault(const v1::RankEnded& end);

/// Whether the rank's own GPU had stopped working, whatever it said of its peers afterwards.
[[nodiscard]] bool LostItsGpu(const v1::RankEnded& end);

/// What the driver has reported of the rank's GPUs, and what to do about it.
[[nodiscard]] std::vector<std::string> DescribeGpuReports(const v1::RankEnded& end);

}  // namespace dslaunch
