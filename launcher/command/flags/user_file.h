#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace dslaunch {

/// The bytes of a hostfile or an env file, which may be a pipe. Stops just past kMaxFileBytes, for
/// the parser to refuse. Throws a UsageError that calls the file `what`.
[[nodiscard]] std::string ReadUserFile(const std::filesystem::path& path, std::string_view what);

/// False for a folder, and for a file that is missing or out of reach.
[[nodiscard]] bool IsFile(const std::filesystem::path& path);

}  // namespace dslaunch
