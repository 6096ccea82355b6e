#pragma once

#include <string>

#include "launcher/base/types.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

struct StarterCheck {
  std::string line;  ///< Empty if the job needs neither ssh nor srun.
  bool is_too_old = false;
};

/// Asks the ssh or srun that would start the nodes for its version.
[[nodiscard]] StarterCheck CheckStarter(LaunchMethod method, const Environment& environment);

}  // namespace dslaunch
