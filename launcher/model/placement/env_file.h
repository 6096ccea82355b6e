#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// Whether a line for that name would have no effect, given whether it builds on the old value.
using IsOverruled = std::function<bool(const std::string& name, bool extends)>;

/// Reads a .deepspeed_env from its raw bytes. Repeated names stay, in order, since a later value
/// may build on an earlier one. Throws UsageError with `file_name`, the line and a caret, but
/// not for an overruled value that only a shell could work out.
[[nodiscard]] std::vector<v1::Variable> ParseEnvFile(std::string_view bytes,
                                                     std::string_view file_name,
                                                     const IsOverruled& is_overruled = nullptr);

/// Whether it keeps the value that its name had, as PATH=/opt/bin:$PATH does.
[[nodiscard]] bool ExtendsItself(const v1::Variable& variable);

/// Sets each variable in order, expanding against `environment` those that ask for it. Throws
/// UsageError if one is too long to start a process with, or all come to more than a file may hold.
void ApplyVariables(const v1::NodeSetup& setup, Environment& environment);

}  // namespace dslaunch
