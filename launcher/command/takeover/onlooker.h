#pragma once

#include <filesystem>

#include "launcher/base/types.h"

namespace dslaunch {

/// Turns a foreground launcher that has been replaced into an onlooker, in a fresh image, so that
/// it lets go of all its connections. Returns only if it cannot.
void BecomeOnlooker(const std::filesystem::path& folder, Duration heartbeat_timeout);

/// Shows the job's output, passes stop signals on, and returns its exit status. It gives up if no
/// coordinator can be reached for two heartbeat timeouts.
[[nodiscard]] int RunOnlooker(const std::filesystem::path& folder, Duration heartbeat_timeout);

}  // namespace dslaunch
