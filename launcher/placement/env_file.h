#pragma once

#include <string_view>
#include <vector>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// Reads a .deepspeed_env from its raw bytes. Repeated names stay, in order, since a later value
/// may build on an earlier one. Throws UsageError with `file_name`, the line and a caret.
[[nodiscard]] std::vector<v1::Variable> ParseEnvFile(std::string_view bytes,
                                                     std::string_view file_name);

/// Sets the variable, expanding its value against `environment` if it asks for that. Throws
/// UsageError if the result is too long for a process to be started with.
void ApplyVariable(const v1::Variable& variable, Environment& environment);

/// Applies each in order. Also throws if their values come to more than a file could hold.
void ApplyVariables(const v1::NodeSetup& setup, Environment& environment);

}  // namespace dslaunch
