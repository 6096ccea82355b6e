#include "launcher/base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <string>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/base/proc.h"

namespace dslaunch {

void UniqueFd::Reset(int fd) {
  if (fd_ >= 0) ::close(fd_);
  fd_ = fd;
}

Pipe MakePipe() {
  std::array<int, 2> fds{};
  if (::pipe2(fds.data(), O_CLOEXEC) != 0) ThrowErrno("cannot make a pipe");
  return {.read = UniqueFd(fds[0]), .write = UniqueFd(fds[1])};
}

std::pair<UniqueFd, UniqueFd> MakeSocketPair() {
  std::array<int, 2> fds{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    ThrowErrno("cannot make a socket pair");
  }
  return {UniqueFd(fds[0]), UniqueFd(fds[1])};
}

UniqueFd OpenDevNull() {
  UniqueFd fd(::open("/dev/null", O_RDWR | O_CLOEXEC));
  if (!fd) ThrowErrno("cannot open /dev/null");
  return fd;
}

UniqueFd MakeMemoryFile(std::string_view bytes) {
  UniqueFd file(::memfd_create("dslaunch", MFD_CLOEXEC));
  if (!file || WriteAll(file.Get(), bytes) != 0 || ::lseek(file.Get(), 0, SEEK_SET) != 0) {
    ThrowErrno("cannot make a file in memory");
  }
  return file;
}

void SetNonBlocking(int fd) {
  const int flags = ::fcntl(fd, F_GETFL);
  if (flags < 0 || ::fcntl(fd, F_SETFL, flags | O_NONBLOCK) != 0) {
    ThrowErrno("cannot make a descriptor non-blocking");
  }
}

bool CloseDescriptorsFrom(unsigned first) {
  constexpr long kCloseRange = 436;  // The same on every architecture, and newer than glibc 2.28.
  return ::syscall(kCloseRange, first, ~0U, 0) == 0;
}

void CloseOtherDescriptors(int kept) {
  const std::vector<int> open = ListIds("/proc/self/fd");
  // The numbers stay taken: a library that still writes to one must not hit a socket of ours.
  const int nothing = OpenDevNull().Release();
  for (const int fd : open) {
    if (fd > STDERR_FILENO && fd != kept && fd != nothing) ::dup3(nothing, fd, O_CLOEXEC);
  }
}

int WriteAll(int fd, std::string_view bytes, std::optional<std::chrono::milliseconds> patience) {
  const auto await_room = [&] {
    pollfd writable{.fd = fd, .events = POLLOUT, .revents = 0};
    return ::poll(&writable, 1, patience ? static_cast<int>(patience->count()) : -1) != 0;
  };
  while (!bytes.empty()) {
    // Even a blocking pipe takes PIPE_BUF bytes at once after it has shown room.
    if (patience && !await_room()) return ETIMEDOUT;
    const std::string_view part = patience ? bytes.substr(0, PIPE_BUF) : bytes;
    const ssize_t written = ::write(fd, part.data(), part.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      // Another process may have made a descriptor that we share non-blocking.
      if (!await_room()) return ETIMEDOUT;
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

std::string ReadUpTo(int fd, std::size_t size) {
  std::string bytes;
  ReadBuffer buffer;
  for (errno = 0; bytes.size() < size; errno = 0) {
    const ssize_t got = ::read(fd, buffer.data(), std::min(buffer.size(), size - bytes.size()));
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) break;
    if (got > 0) bytes.append(buffer.data(), static_cast<std::size_t>(got));
    if (pollfd readable{.fd = fd, .events = POLLIN}; got < 0) ::poll(&readable, 1, -1);
  }
  return bytes;
}

std::optional<std::string_view> ReadSome(int fd, ReadBuffer& buffer) {
  const ssize_t size = ::read(fd, buffer.data(), buffer.size());
  if (size > 0) return std::string_view(buffer.data(), static_cast<std::size_t>(size));
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return "";
  return std::nullopt;
}

bool PeerIsOurUser(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

}  // namespace dslaunch
