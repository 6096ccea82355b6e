#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "launcher/base/types.h"

namespace dslaunch {

/// The length of the variable name that `text` starts with, or 0.
[[nodiscard]] std::size_t VariableNameLength(std::string_view text);

/// Replaces $NAME, ${NAME}, ${NAME:-text} and ${NAME:+text} as a shell would, and $$ with one
/// dollar. Nothing is run. Throws UsageError, with a reason that quotes none of `text`, on any
/// other ${...} and on a result that Linux would not pass to a program.
[[nodiscard]] std::string ExpandVariables(std::string_view text, const Environment& environment);

/// Throws UsageError if Linux would not pass a variable of that many bytes to a program.
void CheckVariableSize(std::size_t bytes);

}  // namespace dslaunch
