#pragma once

#include <memory>

#include "launcher/coordinator/reach/reach.h"

namespace dslaunch {

/// Starts agents through the hosts' daemons. Throws UsageError if there is no usable key, or a
/// --stage path cannot be read.
[[nodiscard]] std::unique_ptr<Reach> ReachByDaemons(const ReachContext& context);

}  // namespace dslaunch
