#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace dslaunch::worker {

/// In lower-case hexadecimal, as sha256sum prints it.
[[nodiscard]] std::string Sha256(std::span<const std::uint8_t> bytes);
[[nodiscard]] std::string Sha256OfFile(const std::filesystem::path& path);

}  // namespace dslaunch::worker
