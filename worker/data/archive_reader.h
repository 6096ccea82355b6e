#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct archive;

namespace dslaunch::worker {

/// Walks the regular files of a tar archive, compressed or not, or of a zip archive.
///
/// The caller chooses where each file goes, so no name in an archive can lead outside a folder.
/// Every error is a Failure that names the archive.
class ArchiveReader {
 public:
  explicit ArchiveReader(std::filesystem::path path);

  /// Moves to the next regular file and returns its path in the archive; nothing at the end.
  [[nodiscard]] std::optional<std::string> Next();

  /// The size that the archive states for the current file.
  [[nodiscard]] std::uint64_t Size() const { return size_; }

  /// Writes out the current file, unless it is larger than `max_size` bytes.
  void Extract(const std::filesystem::path& target, std::uint64_t max_size);

  /// The current file's bytes, under the same limit.
  [[nodiscard]] std::string Read(std::uint64_t max_size);

  /// The same bytes, a block at a time.
  void ForEachBlock(std::uint64_t max_size, const std::function<void(std::string_view)>& take);

 private:
  [[noreturn]] void ThrowDamaged() const;

  std::filesystem::path path_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  std::string current_;
  std::uint64_t size_ = 0;
};

}  // namespace dslaunch::worker
