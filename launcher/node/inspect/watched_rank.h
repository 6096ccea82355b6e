#pragma once

#include <sys/types.h>

#include "launcher/base/types.h"

namespace dslaunch {

/// A running rank on this node. It leads its own process group, and may exit at any moment.
struct WatchedRank {
  Rank rank = 0;
  pid_t pid = 0;
};

}  // namespace dslaunch
