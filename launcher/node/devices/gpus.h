#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/model/placement/hardware.h"

namespace dslaunch {

struct GpuSurvey {
  std::vector<Gpu> gpus;       ///< Empty if there is no driver, no GPU, or a failure.
  std::string driver_version;  ///< NVIDIA's; empty if it has none here.
  std::string failure;         ///< Not empty if there is a driver, and it does not work.
};

/// Asks NVML, which is loaded for the purpose, or without an NVIDIA driver, AMD's. /sys and /dev
/// are found under `root`.
[[nodiscard]] GpuSurvey SurveyGpus(const char* library = "libnvidia-ml.so.1",
                                   const std::filesystem::path& root = "/");

/// By UUID, the GPUs whose memory has errors that they have not mended, each with a clause.
[[nodiscard]] std::map<std::string, std::string> FindGpuMemoryErrors(
    const char* library = "libnvidia-ml.so.1");

/// One process on one GPU. Some GPUs, such as MIG instances, give only some of the figures.
struct GpuProcess {
  pid_t pid = 0;
  std::optional<std::uint64_t> memory_bytes;
  std::optional<std::uint32_t> gpu_percent;  ///< Of the whole GPU, whoever keeps it busy.
  std::string gpu_uuid;
};

/// Empty if there is no working driver. A failing GPU can block it for long.
[[nodiscard]] std::vector<GpuProcess> ListGpuProcesses(const char* library = "libnvidia-ml.so.1");

}  // namespace dslaunch
