#include "worker/data/archive_reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <clocale>
#include <utility>
#include <vector>

#include "worker/base/errors.h"
#include "worker/base/system.h"

namespace dslaunch::worker {
namespace {

constexpr std::size_t kBlockSize = std::size_t{1} << 18;

/// libarchive gives names in the thread's locale, and in the default one it drops all but ASCII.
class Utf8Names {
 public:
  Utf8Names() {
    static locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    previous_ = ::uselocale(utf8);
  }
  Utf8Names(const Utf8Names&) = delete;
  Utf8Names& operator=(const Utf8Names&) = delete;
  ~Utf8Names() { ::uselocale(previous_); }

 private:
  locale_t previous_;
};

}  // namespace

ArchiveReader::ArchiveReader(std::filesystem::path path)
    : path_(std::move(path)), archive_(archive_read_new(), archive_read_free) {
  // Not "all": for some filters libarchive would run an outside program.
  archive_read_support_filter_gzip(archive_.get());
  archive_read_support_filter_bzip2(archive_.get());
  archive_read_support_filter_xz(archive_.get());
  archive_read_support_filter_zstd(archive_.get());
  archive_read_support_format_tar(archive_.get());
  archive_read_support_format_zip(archive_.get());
  if (archive_read_open_filename(archive_.get(), path_.c_str(), kBlockSize) != ARCHIVE_OK) {
    ThrowDamaged();
  }
}

std::optional<std::string> ArchiveReader::Next() {
  const Utf8Names names;
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) return std::nullopt;
    // A warning is about a name's encoding or an unknown attribute.
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) ThrowDamaged();
    const char* name = archive_entry_pathname(entry);
    if (name != nullptr && archive_entry_filetype(entry) == AE_IFREG) {
      current_ = name;
      size_ = static_cast<std::uint64_t>(std::max<la_int64_t>(archive_entry_size(entry), 0));
      return current_;
    }
  }
}

void ArchiveReader::Extract(const std::filesystem::path& target, std::uint64_t max_size) {
  File file(target, O_WRONLY | O_CREAT | O_TRUNC);
  ForEachBlock(max_size, [&file](std::string_view block) { file.Write(block); });
  file.Sync();
}

std::string ArchiveReader::Read(std::uint64_t max_size) {
  std::string bytes;
  ForEachBlock(max_size, [&bytes](std::string_view block) { bytes += block; });
  return bytes;
}

void ArchiveReader::ForEachBlock(std::uint64_t max_size,
                                 const std::function<void(std::string_view)>& take) {
  std::vector<char> block(kBlockSize);
  std::uint64_t size = 0;
  while (const la_ssize_t count = archive_read_data(archive_.get(), block.data(), block.size())) {
    if (count < 0) ThrowDamaged();
    size += static_cast<std::uint64_t>(count);
    if (size > max_size) {
      throw Failure(fmt::format("{} in {} is larger than the {} bytes that it should have",
                                current_, path_.string(), max_size));
    }
    take({block.data(), static_cast<std::size_t>(count)});
  }
}

void ArchiveReader::ThrowDamaged() const {
  const char* reason = archive_error_string(archive_.get());
  throw Failure(fmt::format("{} is truncated, damaged, or not a tar or zip archive ({})",
                            path_.string(), reason != nullptr ? reason : "no reason given"));
}

}  // namespace dslaunch::worker
