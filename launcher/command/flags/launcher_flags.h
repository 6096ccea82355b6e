#pragma once

#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Takes --launcher and the flags of the method that it names, for a job whose hosts are known.
void ReadLauncherFlags(Arguments& arguments, const Environment& environment,
                       LaunchMethod default_method, JobDescription& job);

/// For a job of this machine alone. Throws UsageError if --launcher asks for more than that.
void CheckLauncherWithoutHosts(Arguments& arguments);

}  // namespace dslaunch
