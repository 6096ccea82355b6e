#pragma once

#include <span>
#include <string>

#include "worker/base/flags.h"

namespace dslaunch::worker {

/// What one rank was asked for, and what it found.
struct GpuSurvey {
  static constexpr int kBuiltWithoutCuda = -1;

  DeviceRequest request = DeviceRequest::kAuto;
  std::string host;
  int local_rank = 0;
  int local_world_size = 1;
  int gpus = 0;  ///< Or kBuiltWithoutCuda.

  [[nodiscard]] std::string Encode() const;
  [[nodiscard]] static GpuSurvey Decode(const std::string& text);
};

struct DeviceChoice {
  bool use_gpus = false;  ///< Each rank then takes the GPU that its local rank numbers.
  std::string notice;     ///< Set when there are GPUs that `auto` leaves unused.
};

/// One choice for the whole job, as NCCL and Gloo cannot talk to each other and NCCL cannot share a
/// GPU. Throws UsageError if --device cuda cannot be met.
[[nodiscard]] DeviceChoice ChooseDevice(std::span<const GpuSurvey> ranks);

}  // namespace dslaunch::worker
