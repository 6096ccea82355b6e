#pragma once

#include <memory>

#include "launcher/bootstrap/bootstrap.h"
#include "launcher/bootstrap/tunnel/session.h"

namespace dslaunch {

/// Starts each node's agent through one session, and opens another to it whenever that one breaks
/// or goes silent. Throws UsageError if a --stage path cannot be read.
[[nodiscard]] std::unique_ptr<Bootstrap> MakeTunnelBootstrap(const BootstrapContext& context,
                                                             std::unique_ptr<Transport> transport);

}  // namespace dslaunch
