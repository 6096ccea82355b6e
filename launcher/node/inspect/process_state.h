#pragma once

#include <sys/types.h>

#include "dslaunch/v1/survey.pb.h"

namespace dslaunch {

/// What the main thread does at this instant. It never waits for the process.
[[nodiscard]] v1::RankStack::State ReadState(pid_t pid);

}  // namespace dslaunch
