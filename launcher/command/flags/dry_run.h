#pragma once

#include <string>

#include "launcher/base/types.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Each rank's host, devices, command and variables, with secrets redacted. It contacts no node:
/// the others are taken to be like this machine, and the text says so. Throws UsageError if this
/// machine is one of the nodes, and lacks what the job asks of it.
[[nodiscard]] std::string DescribeDryRun(const JobDescription& job, const Environment& environment);

}  // namespace dslaunch
