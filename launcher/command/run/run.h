#pragma once

#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Runs the job, and returns or exits with its status. Throws if the job cannot begin.
[[nodiscard]] int RunJob(const JobDescription& job);

}  // namespace dslaunch
