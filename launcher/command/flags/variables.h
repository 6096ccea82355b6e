#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launcher/base/types.h"
#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Whether a variable of the launcher's is carried to nodes that do not inherit it.
[[nodiscard]] bool IsForwarded(std::string_view name);

/// Fills in the job's variables: --env wins, then the user's environment, then .deepspeed_env.
/// The job's topology must be known.
void ReadVariables(Arguments& arguments, const Environment& environment, JobDescription& job);

/// The Python that has started this dslaunch, or else that it was installed for.
[[nodiscard]] std::optional<std::string> FindOwnPython(const Environment& environment);

}  // namespace dslaunch
