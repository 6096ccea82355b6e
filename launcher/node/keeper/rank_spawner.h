#pragma once

#include <sys/types.h>

#include <vector>

#include "dslaunch/v1/keeper.pb.h"
#include "launcher/base/fd.h"
#include "launcher/base/types.h"

namespace dslaunch {

struct SpawnedRank {
  pid_t pid = 0;
  /// Our ends of its stdout, its stderr and, if it has one, its stdin.
  std::vector<UniqueFd> streams;
};

/// The rank's environment, but for what depends on its stdout.
[[nodiscard]] Environment VariablesOf(const internal::SpawnRanks& common,
                                      const internal::RankToSpawn& rank);

/// Starts one rank, which the kernel kills if the caller dies. Throws std::system_error.
[[nodiscard]] SpawnedRank SpawnRank(const internal::SpawnRanks& common,
                                    const internal::RankToSpawn& rank);

}  // namespace dslaunch
