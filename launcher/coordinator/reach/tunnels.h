#pragma once

#include <memory>

#include "launcher/coordinator/reach/node_session.h"
#include "launcher/coordinator/reach/reach.h"

namespace dslaunch {

/// Starts each node's agent through one session, and opens another to it whenever that one breaks
/// or goes silent. Throws UsageError if a --stage path cannot be read.
[[nodiscard]] std::unique_ptr<Reach> ReachByTunnels(const ReachContext& context,
                                                    std::unique_ptr<SessionOpener> opener);

}  // namespace dslaunch
