#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace dslaunch {

/// `dslaunch daemon`: runs `dslaunch agent` for each peer that holds the key, until SIGTERM or
/// SIGINT. An empty address means all, and an empty path the default key. Returns the exit status.
[[nodiscard]] int RunDaemon(const std::string& listen_address, std::uint16_t port,
                            const std::filesystem::path& key_file);

}  // namespace dslaunch
