#pragma once

#include <filesystem>
#include <string>

namespace dslaunch {

/// The traceback that torchelastic's `@record` left in TORCHELASTIC_ERROR_FILE. Empty if there is
/// none, or the file is not such a record or is above 4 MiB. Only its last 32 KiB are kept.
[[nodiscard]] std::string ReadTraceback(const std::filesystem::path& error_file);

}  // namespace dslaunch
