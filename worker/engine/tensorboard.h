#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "worker/distributed/job.h"

/// Records of TensorBoard's event files. The few fields are encoded here, as a worker must not link
/// a Protobuf that may clash with LibTorch's own.
namespace dslaunch::worker::tensorboard {

/// What a file starts with. It makes TensorBoard forget earlier files' values from `step` on.
[[nodiscard]] std::string Opening(double unix_seconds, std::int64_t step);

[[nodiscard]] std::string Scalars(double unix_seconds, std::int64_t step,
                                  std::span<const Metric> metrics);

}  // namespace dslaunch::worker::tensorboard
