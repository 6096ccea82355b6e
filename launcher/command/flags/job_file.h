#pragma once

#include <filesystem>
#include <string_view>

#include "launcher/command/flags/arguments.h"

// A job file is TOML: a key for each flag, `command`, and a table `env`.

namespace dslaunch {

// Both throw UsageError. The flags' values are checked when they are taken.
[[nodiscard]] Preset ParseJobFile(std::string_view bytes, std::string_view file_name);
[[nodiscard]] Preset ReadJobFile(const std::filesystem::path& path);

}  // namespace dslaunch
