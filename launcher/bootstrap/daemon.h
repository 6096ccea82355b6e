#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "launcher/bootstrap/bootstrap.h"

namespace dslaunch {

/// `dslaunch daemon`: runs `dslaunch agent` for each peer that holds the key, until SIGTERM or
/// SIGINT. An empty address means all, and an empty path the default key. Returns the exit status.
[[nodiscard]] int RunDaemon(const std::string& listen_address, std::uint16_t port,
                            const std::filesystem::path& key_file);

/// Starts agents through the hosts' daemons. Throws UsageError if there is no usable key, or a
/// --stage path cannot be read.
[[nodiscard]] std::unique_ptr<Bootstrap> MakeDaemonBootstrap(const BootstrapContext& context);

}  // namespace dslaunch
