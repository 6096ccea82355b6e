#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>

#include "worker/data/image_set.h"
#include "worker/data/sampler.h"

namespace dslaunch::worker {

/// One rank's share of a batch, as tensors.
struct Batch {
  at::Tensor images;       ///< N x 3 x 32 x 32, from -1 to 1. N may be 0.
  at::Tensor labels;       ///< N
  std::size_t whole_size;  ///< The images in all ranks' shares.
  double fraction;         ///< N / whole_size
};

[[nodiscard]] Batch LoadBatch(const ImageSet& set, const Share& share, c10::Device device);

}  // namespace dslaunch::worker
