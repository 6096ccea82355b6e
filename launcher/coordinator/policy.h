#pragma once

#include "launcher/cli/job_description.h"
#include "launcher/job/policy.h"

namespace dslaunch {

[[nodiscard]] JobPolicy PolicyOf(const JobDescription& job);

}  // namespace dslaunch
