#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/placement/hardware.h"
#include "launcher/node/inspect/kernel_evidence.h"
#include "launcher/node/inspect/watched_rank.h"

namespace dslaunch {

/// A node's GPUs at one moment, and who holds them.
struct GpuCensus {
  std::vector<Gpu> gpus;
  std::map<std::string, std::vector<v1::NodeFacts::GpuHolder>> holders;  ///< By the GPU's UUID.
  std::string driver_version;
  std::set<std::size_t> failed_before;  ///< Indexes of those that had failed at the start.
};

/// A failing GPU can block it for long. `known` are the GPUs as they were at the start, if anyone
/// looked: the driver no longer says where a lost one is.
[[nodiscard]] GpuCensus TakeGpuCensus(const std::vector<Gpu>& known,
                                      std::span<const WatchedRank> ranks);

/// Adds what concerns the GPUs that a rank with this environment could use.
void AddGpuFacts(const GpuCensus& census, std::span<const LoggedXid> xids, Rank rank,
                 const Environment& environment, v1::NodeFacts& facts);

}  // namespace dslaunch
