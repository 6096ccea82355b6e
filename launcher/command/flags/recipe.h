#pragma once

#include <filesystem>

#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Call it before any flag is taken.
[[nodiscard]] Recipe MakeRecipe(const Arguments& arguments, const Environment& environment);

/// For `dslaunch rerun`, typed in the folder `typed_in`. Throws UsageError if a secret that the
/// recipe lacks has not been given again.
void UnderlayRecipe(Arguments& arguments, const Recipe& recipe,
                    const std::filesystem::path& typed_in, const Environment& environment);

}  // namespace dslaunch
