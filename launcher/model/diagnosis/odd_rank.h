#pragma once

#include <vector>

#include "launcher/model/diagnosis/evidence.h"

namespace dslaunch {

/// Ranks in the same state at the same place.
struct StackGroup {
  const v1::RankStack* stack = nullptr;  ///< The lowest rank's.
  std::vector<Rank> ranks;               ///< Ascending.
};

/// Who holds up the rest, by the stacks alone.
[[nodiscard]] Finding FindOddRank(const std::vector<StackGroup>& groups, const Evidence& evidence);

}  // namespace dslaunch
