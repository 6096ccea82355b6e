#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "worker/data/checksum.h"

namespace dslaunch::worker {

struct Download {
  std::string url;  ///< http, https or file.
  Checksum checksum;
  std::uint64_t max_size = 0;  ///< In bytes. A server that sends more is refused.
  std::filesystem::path target;
};

/// Makes the target appear whole and with the right checksum, or throws a Failure that points to
/// `source_flag`, such as "--mirror URL". A target that is already there is only checked, and the
/// result is then false. Progress goes to stdout: as a bar if `draw_bar`, else a line for each
/// fifth.
///
/// Bytes gather in TARGET.part. A dropped connection is resumed, now or by a later call. The caller
/// keeps other processes away from the same target. A file that the disk has no room for is refused
/// as soon as the server states its size.
bool FetchUnlessThere(const Download& download, bool draw_bar, std::string_view source_flag);

/// Throws a Failure unless the disk of `folder`, which exists, has `bytes` free. `purpose` reads
/// like "unpacking val2017.zip".
void RequireFreeSpace(const std::filesystem::path& folder, std::uint64_t bytes,
                      std::string_view purpose);

/// As in "39.2 MB" or "19.3 GB".
[[nodiscard]] std::string FormatSize(std::uint64_t bytes);

/// The URL without its user, password and query, which may be secrets.
[[nodiscard]] std::string PrintableUrl(const std::string& url);

}  // namespace dslaunch::worker
