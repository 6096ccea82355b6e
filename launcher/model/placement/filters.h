#pragma once

#include <string_view>
#include <vector>

#include "launcher/model/placement/host.h"

// --include and --exclude. A filter is HOST[:SLOT,SLOT...], several joined by "@". The result
// keeps the order of `hosts` and is never empty. Mistakes throw UsageError.

namespace dslaunch {

/// A host named without slots is taken whole.
[[nodiscard]] std::vector<Host> IncludeHosts(std::vector<Host> hosts, std::string_view filter);

/// A host named without slots, or left with none, is dropped.
[[nodiscard]] std::vector<Host> ExcludeHosts(std::vector<Host> hosts, std::string_view filter);

}  // namespace dslaunch
