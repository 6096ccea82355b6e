#pragma once

#include "worker/data/data_set.h"

namespace dslaunch::worker {

/// Noisy pictures of ten shapes, which a small net learns in seconds. The same on every machine.
[[nodiscard]] DataSet MakeDemoSet();

}  // namespace dslaunch::worker
