#pragma once

#include "worker/detection/detector.h"
#include "worker/detection/options.h"
#include "worker/distributed/group.h"
#include "worker/distributed/job.h"

namespace dslaunch::worker::detection {

/// Collective. The tasks train and demo: trains until the target or the last step, and saves the
/// model, its scores and the MLPerf log. Returns the model, on the group's device.
[[nodiscard]] Detector Train(Job& job, Group& group, const Options& options, Task task);

}  // namespace dslaunch::worker::detection
