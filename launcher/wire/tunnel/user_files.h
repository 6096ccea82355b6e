#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "dslaunch/v1/ticket.pb.h"
#include "launcher/wire/tunnel/tunnel.h"

// --stage. The launcher lists the files, the node answers with those that it needs, and the
// launcher sends them. On a shared disk it needs none, so nothing is written.

namespace dslaunch {

inline constexpr int kMaxStagedEntries = 200'000;

/// Follows a link that is named, and keeps those inside folders as links. Unless there are no
/// paths, the working directory is listed too, without its contents. Throws UsageError.
[[nodiscard]] v1::Manifest ListStagedFiles(std::span<const std::filesystem::path> paths,
                                           const std::filesystem::path& working_directory);

/// For a node that comes once the job is under way. It replaces nothing, and brings back nothing
/// that has since been deleted here.
[[nodiscard]] v1::Manifest ListForRetry(const v1::Manifest& launched);

/// On the node: '1' for each entry whose contents it needs, else '0'. Throws std::runtime_error if
/// a file is outdated and may not be replaced.
[[nodiscard]] std::string FindNeededFiles(const v1::Manifest& manifest);

[[nodiscard]] Upload UploadFiles(std::shared_ptr<const v1::Manifest> manifest, std::string needs);

/// On the node: makes the folders and links, and reads the needed files from `input`. Each one
/// appears whole or not at all. Throws std::runtime_error.
void ReceiveFiles(const v1::Manifest& manifest, const std::string& needs, int input);

}  // namespace dslaunch
