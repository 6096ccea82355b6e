#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <functional>
#include <string>
#include <vector>

#include "worker/ddp/unet_shape.h"

namespace dslaunch::worker::ddp {

/// The velocity field: torchcfm's UNetModel, with its parameters' names and, for a seed, their
/// initial values.
class UNet : public torch::nn::Module {
 public:
  UNet(const UNetShape& shape, double dropout);

  /// `t` has a time for each image of `x`. The result has `x`'s type and shape.
  [[nodiscard]] at::Tensor Forward(const at::Tensor& t, const at::Tensor& x) const;

  /// Whether a parameter must be fp32 when the rest are bf16: the norms', and those that carry
  /// time.
  [[nodiscard]] static bool NeedsFp32(const std::string& name);

 private:
  /// Takes the features, and the embedding of time.
  using Layer = std::function<at::Tensor(const at::Tensor&, const at::Tensor&)>;
  using Stage = std::vector<Layer>;

  std::function<at::Tensor(const at::Tensor&)> embed_time_;
  std::vector<Stage> down_;
  Stage middle_;
  std::vector<Stage> up_;
  Layer head_;
};

}  // namespace dslaunch::worker::ddp
