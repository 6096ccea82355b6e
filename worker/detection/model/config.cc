#include "worker/detection/model/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace dslaunch::worker::detection {

std::string BackboneConfig::Name() const {
  const std::int64_t layers =
      2 + (std::reduce(depths.begin(), depths.end()) * (bottleneck ? 3 : 2));
  return width == 64 ? fmt::format("ResNet-{}", layers)
                     : fmt::format("ResNet-{} of width {}", layers, width);
}

std::string ModelConfig::Describe() const {
  return fmt::format("{} on {} with FPN, images of {} to {} pixels",
                     masks ? "Mask R-CNN" : "Faster R-CNN (no masks)", backbone.Name(), min_size,
                     max_size);
}

void ModelConfig::SetSizes(std::optional<std::int64_t> shortest,
                           std::optional<std::int64_t> longest) {
  if (!shortest && !longest) return;
  if (!longest) longest = std::min(*shortest * max_size / min_size, kLargestSize);
  if (!shortest) shortest = std::max(*longest * min_size / max_size, kSmallestSize);
  min_size = *shortest;
  max_size = *longest;
}

ModelConfig ModelConfig::Small() {
  return {.backbone = {.bottleneck = false, .depths = {2, 2, 2, 2}, .width = 32},
          .min_size = 256,
          .max_size = 384,
          .channels = 64,
          .box_hidden = 256,
          .anchor_scale = 4,
          // In a small image, nearly every anchor that fits a large object crosses the border.
          .border_anchors = true,
          .region_samples = 128,
          .mask_samples = 16,
          .train_proposals = 300,
          .test_proposals = 300};
}

// The reference's 2000 is meant for 2 images a rank, and would starve a larger share.
std::int64_t ModelConfig::Candidates(std::int64_t images) {
  return 1000 * std::max<std::int64_t>(images, 2);
}

}  // namespace dslaunch::worker::detection
