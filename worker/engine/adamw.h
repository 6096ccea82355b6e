#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "worker/engine/config.h"

namespace dslaunch::worker {

/// AdamW over one flat buffer of weights, in one fused kernel on a CPU or a GPU.
class AdamW {
 public:
  AdamW(const AdamWConfig& config, at::Tensor weights);

  /// Divides `gradients` in place by `divisor`, a scalar on their device, and takes a step.
  void Update(const at::Tensor& gradients, const std::optional<at::Tensor>& divisor, double rate);

 private:
  AdamWConfig config_;
  at::Tensor weights_;
  at::Tensor mean_;
  at::Tensor mean_square_;
  at::Tensor steps_;  ///< The kernel wants a float on the weights' device.
};

}  // namespace dslaunch::worker
