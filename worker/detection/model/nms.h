#pragma once

#include <ATen/core/Tensor.h>

namespace dslaunch::worker::detection {

/// Greedy non-maximum suppression: drops each box whose IoU with a better box that is kept exceeds
/// `threshold`. Returns the indices of the rest, best first.
[[nodiscard]] at::Tensor Nms(const at::Tensor& boxes, const at::Tensor& scores, double threshold);

/// The same from ATen's operators alone, which is what Nms uses off the CPU. Its memory grows with
/// the square of the count.
[[nodiscard]] at::Tensor NmsOnAnyDevice(const at::Tensor& boxes, const at::Tensor& scores,
                                        double threshold);

}  // namespace dslaunch::worker::detection
