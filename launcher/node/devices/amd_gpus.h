#pragma once

#include <filesystem>
#include <vector>

#include "launcher/model/placement/hardware.h"

namespace dslaunch {

/// The GPUs that ROCm could use, in its order, from the kernel's topology under `root`.
[[nodiscard]] std::vector<Gpu> ListAmdGpus(const std::filesystem::path& root);

}  // namespace dslaunch
