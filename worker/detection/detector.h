#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "worker/data/picture.h"
#include "worker/detection/coco/dataset.h"
#include "worker/detection/coco/results.h"
#include "worker/detection/model/mask_rcnn.h"
#include "worker/distributed/job.h"

namespace dslaunch::worker::detection {

/// A model, and what its labels mean.
struct Detector {
  std::shared_ptr<MaskRcnn> model;
  std::vector<coco::Category> categories;  ///< Of the labels from 1 on.
  std::int64_t steps = 0;                  ///< That it has been trained for.

  using Visitor = std::function<void(std::size_t image, Picture& picture,
                                     std::span<const coco::Detection> detections)>;

  /// Collective. Each rank finds the objects in its share of the set's pictures, and hands them to
  /// `visit` in the pixels of the original.
  void DetectAll(Job& job, const coco::Dataset& set, const Visitor& visit) const;
};

/// A mask of probabilities, stretched over its box (x1, y1, x2, y2) in a picture.
[[nodiscard]] coco::Mask PasteMask(const at::Tensor& probabilities, const at::Tensor& box,
                                   Extent picture);

}  // namespace dslaunch::worker::detection
