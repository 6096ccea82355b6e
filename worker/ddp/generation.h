#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "worker/data/picture.h"
#include "worker/ddp/options.h"
#include "worker/ddp/unet.h"
#include "worker/distributed/group.h"
#include "worker/distributed/job.h"

namespace dslaunch::worker::ddp {

/// A set of images to generate. Image i starts from noise that only `seed` and i decide.
struct Generation {
  std::uint32_t seed = 0;
  std::int64_t count = 0;
  std::int64_t batch_size = 0;              ///< On each rank.
  std::optional<std::int64_t> euler_steps;  ///< Else dopri5.
  double tolerance = 0;
  std::int64_t step = 0;  ///< Of the training, for reports to dslaunch.

  [[nodiscard]] static Generation From(const SampleOptions& options, c10::Device device);
  [[nodiscard]] std::string Describe() const;
};

/// How many images a rank should evaluate at a time.
[[nodiscard]] std::int64_t InferenceBatch(c10::Device device);

/// Collective. Generates in rounds, and after each calls `take` on every rank with that rank's
/// pixels, which may be none. The ranks' pixels, in rank order, continue the sequence of images.
/// Returns the mean number of times that the net ran on an image.
double Generate(const UNet& net, const Generation& generation, Job& job, Group& group,
                const std::function<void(const at::Tensor& pixels)>& take);

/// Values from -1 to 1 as bytes, clipped.
[[nodiscard]] at::Tensor ToPixels(const at::Tensor& images);

/// `pixels` is 3 x H x W bytes on the CPU.
[[nodiscard]] Picture ToPicture(const at::Tensor& pixels);

/// A batch of pixels on the CPU, row by row in a square with black lines between.
[[nodiscard]] Picture ToGrid(const at::Tensor& pixels);

}  // namespace dslaunch::worker::ddp
