#pragma once

#include <memory>

#include "launcher/coordinator/reach/reach.h"

namespace dslaunch {

/// Starts agents with the user's ssh, and tunnels their connections through it. A node that lacks
/// this build of dslaunch is given a copy. Throws UsageError if a --stage path cannot be read.
[[nodiscard]] std::unique_ptr<Reach> ReachBySsh(const ReachContext& context);

}  // namespace dslaunch
