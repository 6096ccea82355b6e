#pragma once

#include <filesystem>

#include "launcher/base/types.h"

// Some Slurm sites send SIGTERM to every process of a step at once. That kills a rank's data
// loaders, and makes our srun kill its step, before the rank can save. There our children get
// sigterm_filter.cc preloaded and so miss Slurm's signal. We get it, and stop them in order.
namespace dslaunch {

/// By slurm.conf and the cgroup.conf beside it. False if they cannot be read.
[[nodiscard]] bool SlurmSignalsEveryProcess(const std::filesystem::path& slurm_conf);

/// What to add to a child's `environment`. Empty unless we run in a step at such a site.
[[nodiscard]] Environment ShieldVariables(const Environment& environment);

}  // namespace dslaunch
