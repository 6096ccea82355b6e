#pragma once

#include "launcher/base/types.h"

namespace dslaunch {

/// Adds what makes a rank's programs write each line at once to `stdout_fd`, and start no pager.
/// The library that it preloads stays available for as long as the calling process lives.
void AddStdoutVariables(int stdout_fd, Environment& environment);

}  // namespace dslaunch
