#include "launcher/wire/tunnel/user_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <optional>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/system.h"
#include "launcher/wire/tunnel/ticket.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using Entry = v1::Manifest::Entry;

constexpr std::int64_t kNanosecondsPerSecond = 1'000'000'000;

// A file travels as blocks, each behind its size. One of these ends it.
constexpr std::uint32_t kEndOfFile = 0;
constexpr std::uint32_t kFileVanished = 0xFFFF'FFFF;

std::string EncodeSize(std::uint32_t size) {
  const std::uint32_t big_endian = htonl(size);
  return {reinterpret_cast<const char*>(&big_endian), sizeof big_endian};
}

std::string ReadExactly(int input, std::size_t size) {
  std::string bytes = ReadUpTo(input, size);
  if (bytes.size() != size) throw std::runtime_error("the copy was cut short");
  return bytes;
}

std::uint32_t ReadSize(int input) {
  std::uint32_t big_endian = 0;
  std::memcpy(&big_endian, ReadExactly(input, sizeof big_endian).data(), sizeof big_endian);
  return ntohl(big_endian);
}

std::int64_t Nanoseconds(const statx_timestamp& time) {
  return (time.tv_sec * kNanosecondsPerSecond) + time.tv_nsec;
}

// Leaves errno set on failure.
std::optional<Entry> StatEntry(const fs::path& path, int flags) {
  struct statx status{};
  if (::statx(AT_FDCWD, path.c_str(), flags, STATX_BASIC_STATS | STATX_BTIME, &status) != 0) {
    return std::nullopt;
  }
  Entry entry;
  entry.set_path(path.string());
  entry.set_mode(status.stx_mode);
  entry.set_size(status.stx_size);
  entry.set_modified_ns(Nanoseconds(status.stx_mtime));
  entry.set_inode(status.stx_ino);
  if ((status.stx_mask & STATX_BTIME) != 0) entry.set_created_ns(Nanoseconds(status.stx_btime));
  return entry;
}

[[noreturn]] void ThrowUnreadable(const fs::path& path, int error) {
  throw UsageError(fmt::format("--stage: cannot read {}: {}", path.string(), ErrnoText(error)));
}

class Lister {
 public:
  void Add(Entry entry) {
    bytes_ += entry.ByteSizeLong() + 8;
    if (manifest_.entries_size() == kMaxStagedEntries || bytes_ > kMaxTicketBytes - 4096) {
      throw UsageError(fmt::format(
          "--stage takes at most {} files and {} MiB of names, and {} is past that; stage only "
          "the code, and put data on the nodes beforehand",
          kMaxStagedEntries, kMaxTicketBytes >> 20, entry.path()));
    }
    *manifest_.add_entries() = std::move(entry);
  }

  void Walk(const fs::path& path, bool is_named) {
    std::optional<Entry> entry = StatEntry(path, is_named ? 0 : AT_SYMLINK_NOFOLLOW);
    if (!entry && errno == ENOENT && !is_named) return;
    if (!entry) ThrowUnreadable(path, errno);
    const std::uint32_t mode = entry->mode();
    if (S_ISLNK(mode)) {
      entry->set_link_target(fs::read_symlink(path).string());
    } else if (!S_ISDIR(mode) && !S_ISREG(mode)) {
      if (!is_named) return;
      throw UsageError(fmt::format("--stage: {} is neither a file nor a folder", path.string()));
    } else if (::access(path.c_str(), R_OK) != 0) {
      ThrowUnreadable(path, errno);
    }
    Add(std::move(*entry));
    if (!S_ISDIR(mode)) return;
    for (const fs::path& child : Children(path)) Walk(child, false);
  }

  v1::Manifest Take() { return std::move(manifest_); }

 private:
  static std::vector<fs::path> Children(const fs::path& folder) {
    try {
      return {fs::directory_iterator(folder), fs::directory_iterator()};
    } catch (const fs::filesystem_error& error) {
      ThrowUnreadable(folder, error.code().value());
    }
  }

  v1::Manifest manifest_;
  std::size_t bytes_ = 0;
};

bool IsUpToDate(const Entry& wanted) {
  const std::optional<Entry> here = StatEntry(wanted.path(), 0);
  if (!here || !S_ISREG(here->mode())) return false;
  if (here->size() == wanted.size() && here->modified_ns() == wanted.modified_ns()) {
    return (here->mode() & S_IXUSR) == (wanted.mode() & S_IXUSR);
  }
  // The original, written to since it was listed: a log, say. A copy must not replace it.
  return here->inode() == wanted.inode() && here->created_ns() == wanted.created_ns() &&
         here->modified_ns() >= wanted.modified_ns();
}

bool IsPresent(const fs::path& path) { return StatEntry(path, AT_SYMLINK_NOFOLLOW).has_value(); }

/// A node that missed the launch may hold an earlier job's copy, which its ranks must not use.
void RefuseOutdated(const Entry& wanted) {
  constexpr std::int64_t kCoarsestTime = 2 * kNanosecondsPerSecond;
  const std::optional<Entry> here = StatEntry(wanted.path(), 0);
  if (!here || here->modified_ns() + kCoarsestTime >= wanted.modified_ns()) return;
  throw std::runtime_error(
      fmt::format("its {} is older than the one that was launched, and --stage replaces nothing "
                  "in a running job; update or delete it there",
                  wanted.path()));
}

bool IsNeeded(const Entry& entry, bool only_missing) {
  if (!S_ISREG(entry.mode())) return false;
  if (!only_missing) return !IsUpToDate(entry);
  RefuseOutdated(entry);
  return !IsPresent(entry.path());
}

/// A file or link that takes its place only when it is complete.
class Draft {
 public:
  Draft(fs::path target, bool only_missing)
      : only_missing_(only_missing),
        target_(std::move(target)),
        path_(target_.parent_path() / (".dslaunch-" + RandomHex(16))) {
    fs::create_directories(target_.parent_path());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { ::unlink(path_.c_str()); }

  [[nodiscard]] const fs::path& Path() const { return path_; }
  void Publish() const {
    // Unlike a rename, a hard link replaces nothing. Not every file system has them.
    if (only_missing_ && (::link(path_.c_str(), target_.c_str()) == 0 || IsPresent(target_)))
      return;
    fs::rename(path_, target_);
  }

 private:
  bool only_missing_;
  fs::path target_;
  fs::path path_;
};

void ReceiveFile(const Entry& entry, const Draft& draft, int input) {
  const UniqueFd file(::open(draft.Path().c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) ThrowErrno("open");
  for (std::uint32_t size = ReadSize(input); size != kEndOfFile; size = ReadSize(input)) {
    if (size == kFileVanished) return;
    if (size > kUploadBlockBytes) throw std::runtime_error("the copy is damaged");
    if (const int error = WriteAll(file.Get(), ReadExactly(input, size))) {
      throw std::system_error(error, std::generic_category());
    }
  }
  const auto modified = std::chrono::nanoseconds(entry.modified_ns());
  const auto seconds = std::chrono::floor<std::chrono::seconds>(modified);
  const std::array<timespec, 2> times = {
      timespec{.tv_nsec = UTIME_OMIT},
      timespec{.tv_sec = seconds.count(), .tv_nsec = (modified - seconds).count()}};
  // Some file systems have neither. The file is then merely copied again next time.
  ::fchmod(file.Get(), entry.mode() & ACCESSPERMS);
  ::futimens(file.Get(), times.data());
  draft.Publish();
}

void ReceiveEntry(const v1::Manifest& manifest, const Entry& entry, bool is_needed, int input) {
  const fs::path path = entry.path();
  if (manifest.only_missing() && !is_needed && IsPresent(path)) return;
  std::error_code ignored;
  if (S_ISDIR(entry.mode())) {
    if (fs::create_directories(path)) ::chmod(path.c_str(), (entry.mode() & ACCESSPERMS) | S_IRWXU);
  } else if (S_ISLNK(entry.mode())) {
    if (fs::read_symlink(path, ignored).string() == entry.link_target()) return;
    const Draft draft(path, manifest.only_missing());
    fs::create_symlink(entry.link_target(), draft.Path());
    draft.Publish();
  } else if (is_needed) {
    ReceiveFile(entry, Draft(path, manifest.only_missing()), input);
  }
}

class FileSender {
 public:
  FileSender(std::shared_ptr<const v1::Manifest> manifest, std::string needs)
      : manifest_(std::move(manifest)), needs_(std::move(needs)) {
    needs_.resize(static_cast<std::size_t>(manifest_->entries_size()), '0');
  }

  std::string Next() {
    if (!file_) {
      const std::size_t index = needs_.find('1', next_);
      if (index == std::string::npos) return "";
      next_ = index + 1;
      path_ = manifest_->entries(static_cast<int>(index)).path();
      file_.Reset(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
      if (!file_ && errno == ENOENT) return EncodeSize(kFileVanished);
    }
    std::string block(kUploadBlockBytes, '\0');
    const ssize_t size = file_ ? ::read(file_.Get(), block.data(), block.size()) : -1;
    if (size < 0) ThrowErrno("--stage: cannot read " + path_);
    if (size == 0) file_.Reset();
    return EncodeSize(static_cast<std::uint32_t>(size))
        .append(block, 0, static_cast<std::size_t>(size));
  }

 private:
  std::shared_ptr<const v1::Manifest> manifest_;
  std::string needs_;
  std::size_t next_ = 0;
  std::string path_;
  UniqueFd file_;
};

}  // namespace

v1::Manifest ListStagedFiles(std::span<const fs::path> paths, const fs::path& working_directory) {
  Lister lister;
  for (const fs::path& path : paths) lister.Walk(fs::absolute(path).lexically_normal(), true);
  if (!paths.empty() && !working_directory.empty()) {
    if (std::optional<Entry> folder = StatEntry(working_directory, 0))
      lister.Add(std::move(*folder));
  }
  return lister.Take();
}

v1::Manifest ListForRetry(const v1::Manifest& launched) {
  v1::Manifest manifest;
  manifest.set_only_missing(true);
  for (const Entry& entry : launched.entries()) {
    if (IsPresent(entry.path())) *manifest.add_entries() = entry;
  }
  return manifest;
}

std::string FindNeededFiles(const v1::Manifest& manifest) {
  std::string needs;
  for (const Entry& entry : manifest.entries()) {
    needs += IsNeeded(entry, manifest.only_missing()) ? '1' : '0';
  }
  return needs;
}

Upload UploadFiles(std::shared_ptr<const v1::Manifest> manifest, std::string needs) {
  return [sender = std::make_shared<FileSender>(std::move(manifest), std::move(needs))] {
    return sender->Next();
  };
}

void ReceiveFiles(const v1::Manifest& manifest, const std::string& needs, int input) {
  std::size_t index = 0;
  for (const Entry& entry : manifest.entries()) {
    try {
      ReceiveEntry(manifest, entry, needs.at(index++) == '1', input);
    } catch (const std::system_error& error) {
      throw std::runtime_error(
          fmt::format("--stage cannot write {}: {}", entry.path(), error.code().message()));
    }
  }
}

}  // namespace dslaunch
