#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <span>

#include "launcher/coordinator/reach/reach.h"
#include "launcher/model/placement/host.h"

namespace dslaunch {

/// Node 0, which has PyTorch's store to serve, stands alone. The others are split into branches of
/// consecutive numbers, and one node of each is the parent of the rest.
struct TreePlan {
  std::size_t fan_out = 0;
  std::size_t branch_size = 0;
  std::size_t branch_count = 0;
  std::span<const Host> hosts;
  v1::BranchSetup setup;
  /// How many nodes the limit on open files lets the coordinator reach by itself.
  std::size_t most_direct = std::numeric_limits<std::size_t>::max();

  /// Whether the agents are started for us, and dial in.
  [[nodiscard]] bool HasDoors() const { return setup.has_door(); }
};

/// Branches have at most `fan_out` nodes, unless there would then be more branches than that.
[[nodiscard]] std::size_t BranchSize(std::size_t node_count, std::size_t fan_out);

/// Nothing for a job that is better off without a tree. `key` is that of the daemons, if there are
/// any. A successor's has doors, since its agents are running and call it. Throws UsageError if a
/// --stage path cannot be read.
[[nodiscard]] std::optional<TreePlan> PlanTree(const ReachContext& context,
                                               const SharedCredential& key);

}  // namespace dslaunch
