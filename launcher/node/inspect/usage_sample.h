#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/node/devices/gpus.h"
#include "launcher/node/inspect/watched_rank.h"

namespace dslaunch {

/// What each rank's processes had used at one moment. A rank that is gone is left out.
struct UsageSample {
  struct Tree {
    std::vector<pid_t> pids;
    double cpu_seconds = 0;          ///< Including that of children already reaped.
    std::uint64_t memory_bytes = 0;  ///< Resident; a shared page counts in each process.
    bool is_stopped = false;         ///< Any of them: the rank's own may be a mere wrapper.
  };

  Clock::time_point taken_at;
  std::map<Rank, Tree> trees;
};

/// A rank's processes are those of its session or group, and their descendants.
[[nodiscard]] UsageSample SampleUsage(std::span<const WatchedRank> ranks,
                                      const std::filesystem::path& proc = "/proc");

/// A rank on several GPUs gets the load of the one where it holds the most memory.
[[nodiscard]] std::vector<v1::RankUsage> UsageBetween(const UsageSample& before,
                                                      const UsageSample& after,
                                                      std::span<const GpuProcess> gpus);

}  // namespace dslaunch
