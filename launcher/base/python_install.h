#pragma once

#include <filesystem>
#include <optional>

#include "launcher/base/types.h"

// What follows from where pip or uv has put our wheel. `bin` is the folder of the program.
namespace dslaunch {

/// Whether pipx or `uv tool` has made this environment for dslaunch alone. Its Python has none of
/// the user's packages.
[[nodiscard]] bool IsToolEnvironment(const std::filesystem::path& bin);

/// The Python that the wheel was installed for. Nothing if this is no wheel, or if the user means
/// the one on PATH.
[[nodiscard]] std::optional<std::filesystem::path> PythonOfWheel(const std::filesystem::path& bin,
                                                                 const Environment& environment);

}  // namespace dslaunch
