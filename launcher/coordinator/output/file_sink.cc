#include "launcher/coordinator/output/file_sink.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace dslaunch {
namespace {

/// Most descriptors are left for the connections to nodes.
std::size_t MaxOpenFiles() {
  return static_cast<std::size_t>(std::clamp(::sysconf(_SC_OPEN_MAX) / 8, 1L, 1024L));
}

/// Removes from `bytes` what it wrote. Returns 0 or an errno.
int WriteSome(int fd, std::string_view& bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, std::to_address(bytes.begin()), bytes.size());
    if (written < 0) return errno;
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return 0;
}

bool IsAt(int fd, const std::string& path) {
  struct stat ours{};
  struct stat named{};
  if (::stat(path.c_str(), &named) != 0) return errno != ENOENT && errno != ENOTDIR;
  return ::fstat(fd, &ours) == 0 && ours.st_dev == named.st_dev && ours.st_ino == named.st_ino;
}

/// As opposed to moved. NFS gives a deleted file a hidden name for as long as it is open.
bool IsDeleted(int fd) {
  struct stat status{};
  std::error_code ignored;
  const auto name = std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", fd), ignored);
  return (::fstat(fd, &status) == 0 && status.st_nlink == 0) ||
         name.filename().native().starts_with(".nfs");
}

/// Returns 0 or an errno.
int CopyContents(int from, int to) {
  std::string block(std::size_t{1} << 18U, '\0');
  for (off_t offset = 0;;) {
    const ssize_t got = ::pread(from, block.data(), block.size(), offset);
    if (got <= 0) return got == 0 ? 0 : errno;
    if (const int error = WriteAll(to, {block.data(), static_cast<std::size_t>(got)})) return error;
    offset += got;
  }
}

}  // namespace

FileSink::FileSink(std::filesystem::path private_folder)
    : private_folder_(std::move(private_folder)), max_open_(MaxOpenFiles()) {}

Sink::Result FileSink::Write(const std::string& target, std::string_view bytes) {
  const bool is_check = target == kCheck || target == kFinalCheck;
  return {.taken = bytes.size(),
          .error = is_check ? Check(target == kFinalCheck) : Append(target, bytes)};
}

void FileSink::Sync() {
  for (auto& [path, file] : open_) {
    if (!std::exchange(file.is_synced, true)) ::fdatasync(file.fd.Get());
  }
}

UniqueFd FileSink::Create(const std::string& path) const {
  const auto open = [&] {
    return UniqueFd(::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  };
  UniqueFd file = open();
  if (file || errno != ENOENT) return file;
  if (!private_folder_.empty()) ::mkdir(private_folder_.c_str(), 0700);
  std::error_code error;
  create_directories(std::filesystem::path(path).parent_path(), error);
  errno = error.value();
  return error ? UniqueFd() : open();
}

int FileSink::Append(const std::string& path, std::string_view bytes) {
  Count& count = counts_[path];
  int earlier_loss = 0;
  if (!open_.contains(path)) {
    if (open_.size() >= max_open_) earlier_loss = CloseOne();
    if (count.written > 0 && ::access(path.c_str(), F_OK) != 0 && errno == ENOENT) {
      count.lost += std::exchange(count.written, 0);  // It was deleted while it was closed.
      earlier_loss = ENOENT;
    }
    UniqueFd fd = Create(path);
    if (!fd && (errno == EMFILE || errno == ENFILE)) {
      open_.clear();
      fd = Create(path);
    }
    if (!fd) {
      count.lost += bytes.size();
      return errno;
    }
    open_[path].fd = std::move(fd);
  }
  open_.at(path).is_synced = bytes.empty() && open_.at(path).is_synced;
  const int fd = open_.at(path).fd.Get();
  int error = 0;
  if (count.lost > 0) {
    error = WriteAll(fd, fmt::format("\n[dslaunch: {} bytes could not be written]\n", count.lost));
    if (error == 0) count.lost = 0;
  }
  const std::size_t size = bytes.size();
  if (error == 0) error = WriteSome(fd, bytes);
  count.written += size - bytes.size();
  count.lost += bytes.size();
  return error != 0 ? error : earlier_loss;
}

int FileSink::Check(bool is_final) {
  int first_error = 0;
  const auto note = [&](int error) { first_error = first_error != 0 ? first_error : error; };
  for (auto& [path, file] : open_) {
    const bool is_missing = !IsAt(file.fd.Get(), path);
    if (is_missing && (file.was_missing || is_final)) {
      const int error = PutBack(path, file);
      if (is_final) note(error);  // Until then nothing is lost, and it is tried again.
    } else {
      file.was_missing = is_missing;
    }
  }
  if (!is_final) return 0;
  for (const auto& [path, count] : counts_) {
    if (!open_.contains(path) && ::access(path.c_str(), F_OK) != 0) note(Append(path, ""));
  }
  return first_error;
}

int FileSink::PutBack(const std::string& path, OpenFile& file) {
  UniqueFd fresh = Create(path);
  if (!fresh) return errno;
  // One that was moved keeps its bytes where it went, as log rotation expects.
  if (IsDeleted(file.fd.Get())) {
    if (const int error = CopyContents(file.fd.Get(), fresh.Get())) {
      ::unlink(path.c_str());
      return error;
    }
  }
  file = {.fd = std::move(fresh)};
  return 0;
}

int FileSink::CloseOne() {
  auto closed = open_.extract(open_.begin());
  return IsAt(closed.mapped().fd.Get(), closed.key()) ? 0 : PutBack(closed.key(), closed.mapped());
}

}  // namespace dslaunch
