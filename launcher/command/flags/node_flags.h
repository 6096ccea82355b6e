#pragma once

#include <filesystem>

#include "launcher/base/types.h"
#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Decides which nodes a job has, how they are started, and how many ranks each is asked for.
/// `default_hostfile` is deepspeed's, which is used if it exists and nothing else names the nodes.
void ReadNodeFlags(Arguments& arguments, const Environment& environment, JobDescription& job,
                   const std::filesystem::path& default_hostfile = "/job/hostfile");

}  // namespace dslaunch
