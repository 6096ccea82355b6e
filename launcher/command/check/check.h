#pragma once

#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// `dslaunch check`: starts an agent on every node as a job would, and prints what they find.
/// Returns 0 if the job could start, else 125.
[[nodiscard]] int RunCheck(const JobDescription& job);

}  // namespace dslaunch
