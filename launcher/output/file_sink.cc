#include "launcher/output/file_sink.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

namespace dslaunch {
namespace {

/// Most descriptors are left for the connections to nodes.
std::size_t MaxOpenFiles() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<std::size_t>(limit.rlim_cur / 8, 1, 1024);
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

}  // namespace

FileSink::FileSink() : max_open_(MaxOpenFiles()) {}

int FileSink::Open(const std::string& path) {
  if (const auto found = open_.find(path); found != open_.end()) return found->second.Get();
  if (open_.size() >= max_open_) open_.erase(open_.begin());
  const auto open = [&] {
    return ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  };
  int fd = open();
  if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
    open_.clear();
    fd = open();
  }
  if (fd < 0 && errno == ENOENT) {
    std::error_code error;
    create_directories(std::filesystem::path(path).parent_path(), error);
    errno = error.value();
    if (!error) fd = open();
  }
  if (fd >= 0) open_.emplace(path, fd);
  return fd;
}

Sink::Result FileSink::Write(const std::string& path, std::string_view bytes) {
  const std::size_t size = bytes.size();
  const int fd = Open(path);
  int error = fd < 0 ? errno : 0;
  if (const auto lost = lost_bytes_.find(path); error == 0 && lost != lost_bytes_.end()) {
    error =
        WriteAll(fd, fmt::format("\n[dslaunch: {} bytes could not be written]\n", lost->second));
    if (error == 0) lost_bytes_.erase(lost);
  }
  if (error == 0) error = WriteSome(fd, bytes);
  if (!bytes.empty()) lost_bytes_[path] += bytes.size();
  return {.taken = size, .error = error};
}

}  // namespace dslaunch
