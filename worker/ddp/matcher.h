#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "worker/ddp/variant.h"

namespace dslaunch::worker::ddp {

/// Points `x` at times `t` on paths from noise (t = 0) to images (t = 1), and the velocity there.
struct FlowTargets {
  at::Tensor t;
  at::Tensor x;
  at::Tensor velocity;
};

/// For each row of `noise`, its image in the pairing of the least total squared distance.
[[nodiscard]] at::Tensor TransportPlan(const at::Tensor& noise, const at::Tensor& images);

/// The paths of pairs that are already chosen, with no noise around them (torchcfm's sigma = 0).
[[nodiscard]] FlowTargets Interpolate(Variant variant, const at::Tensor& noise,
                                      const at::Tensor& images, const at::Tensor& t);

/// Seeds the default generator of one device, which dropout and the functions below draw from.
void Reseed(c10::Device device, std::uint64_t seed);

/// Draws noise, pairs and times from the default generator of the images' device.
[[nodiscard]] FlowTargets DrawTargets(Variant variant, const at::Tensor& images);

/// Mirrors each image with probability one half.
[[nodiscard]] at::Tensor MirrorAtRandom(const at::Tensor& images);

}  // namespace dslaunch::worker::ddp
