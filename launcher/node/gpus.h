#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "launcher/placement/hardware.h"

namespace dslaunch {

struct GpuSurvey {
  std::vector<Gpu> gpus;       ///< Empty if there is no driver, no GPU, or a failure.
  std::string driver_version;  ///< Empty if there is no driver.
  std::string failure;         ///< Not empty if there is a driver, and it does not work.
};

/// Asks NVML, which is loaded for the purpose. /sys is found under `root`.
[[nodiscard]] GpuSurvey SurveyGpus(const char* library = "libnvidia-ml.so.1",
                                   const std::filesystem::path& root = "/");

}  // namespace dslaunch
