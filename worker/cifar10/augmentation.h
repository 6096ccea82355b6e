#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

namespace dslaunch::worker::cifar10 {

/// Shifts each image by up to 2 pixels, and mirrors it in every other epoch, which teaches more
/// than mirroring at random does.
///
/// The result follows from the seed, the epoch and the image's number among `items`. So it is the
/// same on any number of ranks, and after a resume.
[[nodiscard]] at::Tensor Augment(const at::Tensor& images, std::span<const std::uint32_t> items,
                                 std::uint32_t seed, std::int64_t epoch);

}  // namespace dslaunch::worker::cifar10
