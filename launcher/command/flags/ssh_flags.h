#pragma once

#include <string>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/command/flags/arguments.h"

namespace dslaunch {

/// The program that the user's --launcher_args were written for. We run ssh in place of each.
enum class SshStarter : std::uint8_t { kSsh, kPdsh, kOpenMpi, kOtherMpi };

/// ssh's options, from --launcher_args and then from the variables by which that program would have
/// configured ssh. An earlier one wins. Throws UsageError.
[[nodiscard]] std::vector<std::string> TakeSshOptions(Arguments& arguments,
                                                      const Environment& environment,
                                                      SshStarter starter);

}  // namespace dslaunch
