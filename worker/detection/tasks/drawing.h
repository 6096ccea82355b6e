#pragma once

#include <span>

#include "worker/data/picture.h"
#include "worker/detection/coco/results.h"

namespace dslaunch::worker::detection {

/// Draws each detection that scores `min_score` or more: its mask tinted and outlined, its box, and
/// a label with its category and score. Masks have the picture's size.
void DrawDetections(Picture& picture, std::span<const coco::Detection> detections,
                    std::span<const coco::Category> categories, double min_score);

}  // namespace dslaunch::worker::detection
