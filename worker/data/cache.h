#pragma once

#include <filesystem>
#include <optional>

namespace dslaunch::worker {

/// Where downloads go: beside the build environments of scripts/run. Nothing if the user has no
/// home.
[[nodiscard]] std::optional<std::filesystem::path> FindCache();

/// The same folder, made if need be. Throws a Failure unless it can be written.
[[nodiscard]] std::filesystem::path MakeCache();

}  // namespace dslaunch::worker
