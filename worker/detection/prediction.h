#pragma once

#include <filesystem>

#include "worker/detection/coco/dataset.h"
#include "worker/detection/detector.h"
#include "worker/distributed/group.h"
#include "worker/distributed/job.h"

namespace dslaunch::worker::detection {

/// Collective. Writes into `folder` each picture with what was found drawn on it, and all the
/// detections as COCO results. A set without an annotation file gets one, which explains the ids.
void DrawPredictions(Job& job, Group& group, const Detector& detector, coco::Dataset set,
                     const std::filesystem::path& folder, double min_score);

}  // namespace dslaunch::worker::detection
