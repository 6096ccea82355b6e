#pragma once

#include <filesystem>

#include "launcher/base/types.h"
#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Takes every flag of a job, and reads the files that they name. Throws UsageError.
[[nodiscard]] JobDescription ReadJob(Arguments& arguments, const Environment& environment);

/// --key-file, else DSLAUNCH_KEY_FILE, else empty.
[[nodiscard]] std::filesystem::path TakeKeyFile(Arguments& arguments,
                                                const Environment& environment);

}  // namespace dslaunch
