#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace dslaunch::worker {

struct Download {
  std::string url;  ///< http, https or file.
  std::string sha256;
  std::uint64_t max_size = 0;  ///< In bytes. A server that sends more is refused.
  std::filesystem::path target;
};

/// Bytes so far, and in all (0 if the server does not say).
using DownloadProgress = std::function<void(std::uint64_t done, std::uint64_t total)>;

/// Makes the target appear whole and with the right checksum, or throws a Failure.
///
/// Bytes gather in TARGET.part. A dropped connection is resumed, now or by a later call. The caller
/// keeps other processes away from the same target.
void Fetch(const Download& download, const DownloadProgress& progress);

/// The URL without its user, password and query, which may be secrets.
[[nodiscard]] std::string PrintableUrl(const std::string& url);

}  // namespace dslaunch::worker
