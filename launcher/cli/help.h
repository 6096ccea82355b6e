#pragma once

#include <string>

#include "launcher/cli/flags.h"

namespace dslaunch {

[[nodiscard]] std::string HelpText(FlagScope scope);

}  // namespace dslaunch
