#pragma once

#include <filesystem>

#include "launcher/base/types.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {

/// dslaunch/key in $XDG_CONFIG_HOME, else in ~/.config.
[[nodiscard]] std::filesystem::path DefaultKeyFile(const Environment& environment);

/// Reads a key that `dslaunch keygen` made; an empty path means the default. Throws UsageError,
/// with the fix, if it is missing, damaged or open to other users.
[[nodiscard]] SharedCredential LoadKeyFile(const std::filesystem::path& key_file);

/// `dslaunch keygen`; an empty path means the default. Returns the exit status. Throws UsageError
/// if the file cannot be written, or exists and `force` is not set.
[[nodiscard]] int RunKeygen(const std::filesystem::path& key_file, bool force);

}  // namespace dslaunch
