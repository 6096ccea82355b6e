#pragma once

#include <cstdint>
#include <functional>

#include "dslaunch/v1/keeper.pb.h"
#include "dslaunch/v1/messages.pb.h"
#include "launcher/node/agent/plan/node_plan.h"

namespace dslaunch {

/// Adds to the command of the node's `index`th rank.
using CommandPreparer =
    std::function<void(std::uint32_t index, bool gets_terminal, RankCommand& command)>;

/// How the keeper is to start the node's ranks, or their standbys.
[[nodiscard]] internal::SpawnRanks MakeSpawnOrder(const v1::NodeSetup& setup, const NodePlan& plan,
                                                  const v1::Start& start,
                                                  const CommandPreparer& prepare);

}  // namespace dslaunch
