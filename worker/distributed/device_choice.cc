#include "worker/distributed/device_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "worker/base/errors.h"

namespace dslaunch::worker {
namespace {

bool HasOwnGpu(const GpuSurvey& rank) {
  return rank.request != DeviceRequest::kCpu && rank.local_rank < rank.gpus;
}

std::string WhyNoGpu(const GpuSurvey& rank) {
  if (rank.request == DeviceRequest::kCpu) return rank.host + " was given --device cpu";
  if (rank.gpus == GpuSurvey::kBuiltWithoutCuda) {
    return fmt::format("the worker on {} was built without CUDA (use the cuda preset)", rank.host);
  }
  if (rank.gpus == 0) return rank.host + " has no usable GPU";
  return fmt::format("{} has {} ranks and only {} GPU{}", rank.host, rank.local_world_size,
                     rank.gpus, rank.gpus == 1 ? "" : "s");
}

}  // namespace

std::string GpuSurvey::Encode() const {
  return fmt::format("{} {} {} {} {}", static_cast<int>(request), local_rank, local_world_size,
                     gpus, host);
}

GpuSurvey GpuSurvey::Decode(const std::string& text) {
  GpuSurvey survey;
  int request = 0;
  std::istringstream fields(text);
  fields >> request >> survey.local_rank >> survey.local_world_size >> survey.gpus >> survey.host;
  survey.request = static_cast<DeviceRequest>(request);
  return survey;
}

DeviceChoice ChooseDevice(std::span<const GpuSurvey> ranks) {
  const auto lacking = std::ranges::find_if_not(ranks, HasOwnGpu);
  if (lacking == ranks.end()) return {.use_gpus = true};
  if (std::ranges::count(ranks, DeviceRequest::kCuda, &GpuSurvey::request) > 0) {
    throw UsageError("--device cuda needs a GPU for each rank, but " + WhyNoGpu(*lacking));
  }
  if (std::ranges::none_of(ranks, HasOwnGpu)) return {};
  return {.notice = "every rank will use the CPU, because " + WhyNoGpu(*lacking)};
}

}  // namespace dslaunch::worker
