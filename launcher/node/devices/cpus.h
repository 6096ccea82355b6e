#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "launcher/model/placement/hardware.h"

namespace dslaunch {

/// The CPUs that the calling thread may run on, ascending.
[[nodiscard]] std::vector<std::uint32_t> AllowedCpus();

/// What `cpus` amount to under this process's cgroup quota. /proc and /sys are found under `root`.
[[nodiscard]] CpuAllowance MeasureCpus(const std::vector<std::uint32_t>& cpus = AllowedCpus(),
                                       const std::filesystem::path& root = "/");

}  // namespace dslaunch
