#pragma once

#include <torch/nn/module.h>

namespace dslaunch::worker::cifar10 {

/// A network that takes N x 3 x 32 x 32 images with values from -1 to 1.
class Classifier : public torch::nn::Module {
 public:
  /// The mean loss, in fp32.
  [[nodiscard]] virtual at::Tensor Loss(const at::Tensor& images, const at::Tensor& labels) = 0;

  /// N x 10 scores, for testing.
  [[nodiscard]] virtual at::Tensor Scores(const at::Tensor& images) = 0;
};

}  // namespace dslaunch::worker::cifar10
