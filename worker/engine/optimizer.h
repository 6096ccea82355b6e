#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "worker/engine/bucket.h"
#include "worker/engine/config.h"

namespace dslaunch::worker {

/// Adam, AdamW or SGD on a bucket's share, in one fused kernel on a CPU or a GPU.
class Optimizer {
 public:
  Optimizer(const OptimizerConfig& config, c10::Device device);

  /// Adds the optimiser's state to the bucket's shares, under PyTorch's names.
  void AddState(Bucket& bucket) const;

  /// Makes update number `update`, from 1, with the gradients divided by `divisor`.
  void Update(std::vector<Bucket>& buckets, std::int64_t update, double rate, double divisor) const;

 private:
  OptimizerConfig config_;

  // The kernels want these as floats on the device.
  at::Tensor update_;
  at::Tensor divisor_;
};

}  // namespace dslaunch::worker
