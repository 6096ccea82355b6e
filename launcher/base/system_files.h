#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace dslaunch {

/// A small file of /proc or /sys, trimmed. Empty if it cannot be read.
[[nodiscard]] std::string ReadSystemFile(const std::filesystem::path& path);

/// What is in a folder, as far as it can be read.
[[nodiscard]] std::vector<std::filesystem::path> ListFolder(const std::filesystem::path& folder);

/// Everything from the start of an open file, whatever its offset.
[[nodiscard]] std::string ReadFromStart(int fd);

/// Up to `size` bytes at `offset`, or fewer if they cannot be read.
[[nodiscard]] std::string ReadAt(int fd, std::uint64_t offset, std::size_t size);

}  // namespace dslaunch
