#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/base/types.h"

namespace dslaunch {

/// Runs a short command to its end, and returns its stdout and stderr. Nothing if it is not on
/// PATH.
[[nodiscard]] std::optional<std::string> OutputOf(std::vector<std::string> argv,
                                                  const Environment& environment);

/// The last lines of what a helper such as ssh printed, as one line that is safe for a terminal.
[[nodiscard]] std::string SummarizeErrors(std::string_view errors);

}  // namespace dslaunch
