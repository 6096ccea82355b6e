#pragma once

#include <ATen/core/Tensor.h>

namespace dslaunch::worker::cifar10 {

/// max_pool2d(relu(conv2d(images, weight, bias)), 2), without padding.
///
/// For 5x5 filters in fp32 on a CPU it is one kernel of our own. With a few channels and a few
/// images, LibTorch spends several times longer preparing a convolution than computing it.
[[nodiscard]] at::Tensor ConvReluPool(const at::Tensor& images, const at::Tensor& weight,
                                      const at::Tensor& bias);

}  // namespace dslaunch::worker::cifar10
