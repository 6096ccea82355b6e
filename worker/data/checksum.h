#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace dslaunch::worker {

/// What a file should hash to. The default one accepts any file.
struct Checksum {
  enum class Kind : std::uint8_t { kNone, kSha256, kMd5 };

  Kind kind = Kind::kNone;
  std::string hex;  ///< In lower case.

  /// Tells the kind by the length. Throws a UsageError that names `flag`.
  [[nodiscard]] static Checksum Parse(std::string text, const std::string& flag);

  /// Nothing if the file matches, else words such as "MD5 1b50..., not cced...".
  [[nodiscard]] std::optional<std::string> Mismatch(const std::filesystem::path& file) const;
};

}  // namespace dslaunch::worker
