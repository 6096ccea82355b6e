#include "launcher/base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <string>
#include <vector>

#include "launcher/base/errors.h"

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
  std::vector<int> open;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    open.push_back(std::stoi(entry.path().filename()));
  }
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

bool PeerIsOurUser(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

}  // namespace dslaunch
