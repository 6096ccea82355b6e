// Makes up for what CPython does with a pipe. Unbuffered, it drops the rest of a short write, and
// writes a line in pieces. Buffered, it holds lines back. Other programs are left alone.
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <string_view>

#include "launcher/client/preload/debugger_hook.h"
#include "launcher/client/preload/libc.h"
#include "launcher/client/preload/restart_hook.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] void* PyGILState_GetThisThreadState();
}
// NOLINTEND(readability-identifier-naming)

namespace dslaunch::preload {
namespace {

/// How long to wait for another process to end its line, in pauses of a millisecond.
constexpr int kMostPauses = 200;

/// A write that a signal cut short. Told EINTR, Python runs its handlers and makes the same call
/// again, unless one of them raises. `start` tells that call from a later one at the same address.
struct CutWrite {
  const char* address;
  std::size_t size;
  std::size_t done;
  std::array<char, 256> start;

  [[nodiscard]] bool Is(std::string_view text) const {
    return address == text.data() && size == text.size() &&
           text.starts_with({start.data(), std::min(size, start.size())});
  }
};

/// The latest is first. There are several because a handler may print too.
[[gnu::tls_model("initial-exec")]] constinit thread_local std::array<CutWrite, 4> cut_writes{};

std::atomic<bool> has_made_streams = false;

bool IsPython() { return Py_IsInitialized != nullptr && PyGILState_GetThisThreadState != nullptr; }

/// A program that embeds Python has no thread state before it starts the interpreter.
bool IsMakingStreams() {
  return IsPython() && !has_made_streams && Py_IsInitialized() == 0 &&
         PyGILState_GetThisThreadState() != nullptr;
}

/// Any pipe counts, as PYTHONUNBUFFERED also reaches `python train.py | tee log`.
bool IsOutputStream(int fd) {
  struct stat status{};
  return (fd == STDOUT_FILENO || fd == STDERR_FILENO) && ::fstat(fd, &status) == 0 &&
         (S_ISFIFO(status.st_mode) || (S_ISCHR(status.st_mode) && WritesToLauncher()));
}

/// False if another process has the lock. The kernel frees that of one that dies.
bool SetLock(int fd, short type) {
  struct flock lock{.l_type = type, .l_whence = SEEK_SET};
  return ::fcntl(fd, F_SETLK, &lock) == 0 || errno != EAGAIN;
}

/// Processes that share a stream hold its lock from the start of a line to the end. False if a
/// signal came while the stream was full.
bool AwaitTurn(int fd) {
  // A line that stays unfinished, such as a prompt, is waited for only once.
  static constinit std::atomic<bool> has_given_up = false;
  for (int pauses = 0; !SetLock(fd, F_WRLCK); ++pauses) {
    if (has_given_up || pauses == kMostPauses) {
      has_given_up = true;
      return true;
    }
    // Time counts only while there is room to end the line.
    if (pollfd room{.fd = fd, .events = POLLOUT}; ::poll(&room, 1, -1) < 0) return false;
    ::poll(nullptr, 0, 1);
  }
  has_given_up = false;
  return true;
}

/// How much of `text` an earlier call has written.
std::size_t TakeProgress(std::string_view text) {
  auto* cut = std::ranges::find_if(cut_writes, [&](const CutWrite& one) { return one.Is(text); });
  if (cut == cut_writes.end()) return 0;
  const std::size_t done = cut->done;
  *std::shift_left(cut, cut_writes.end(), 1) = {};
  return done;
}

void KeepProgress(std::string_view text, std::size_t done) {
  std::ranges::rotate(cut_writes, cut_writes.end() - 1);
  CutWrite& cut = cut_writes.front();
  cut = {.address = text.data(), .size = text.size(), .done = done, .start = {}};
  std::copy_n(text.begin(), std::min(text.size(), cut.start.size()), cut.start.begin());
}

auto* NextWrite() { return Next<::write>("write"); }

ssize_t WriteInTurn(int fd, std::string_view text) {
  const int saved_errno = errno;
  if (!AwaitTurn(fd)) return -1;
  std::size_t done = TakeProgress(text);
  const ssize_t put = NextWrite()(fd, &text[done], text.size() - done);
  const int error = put < 0 ? errno : saved_errno;
  if (put > 0) done += static_cast<std::size_t>(put);
  if (done > 0 && done < text.size() &&
      (put < 0 ? error == EINTR : (::fcntl(fd, F_GETFL) & O_NONBLOCK) == 0)) {
    KeepProgress(text, done);
    errno = EINTR;
    return -1;
  }
  if (put < 0 || text.ends_with('\n') || text.starts_with('\r') || text.ends_with('\r')) {
    SetLock(fd, F_UNLCK);
  }
  errno = error;
  return done == 0 ? put : static_cast<ssize_t>(done);
}

/// The first write may come from a signal handler, where dlsym is not safe.
[[gnu::constructor]] void FindWrite() { NextWrite(); }

}  // namespace
}  // namespace dslaunch::preload

using namespace dslaunch::preload;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

ssize_t write(int fd, const void* bytes, size_t size) {
  if (!IsPython() || size == 0 || !IsOutputStream(fd)) return NextWrite()(fd, bytes, size);
  return WriteInTurn(fd, {static_cast<const char*>(bytes), size});
}

// CPython asks this as it makes sys.stdout, to choose line buffering, and makes sys.stderr next.
// No script has run by then.
int isatty(int fd) noexcept {
  if (IsMakingStreams()) {
    if (fd == STDOUT_FILENO && WritesToLauncher()) return 1;
    if (fd == STDERR_FILENO && !has_made_streams.exchange(true)) {
      WatchForDebugger();
      WatchForProgram();
    }
  }
  return Next<isatty>("isatty")(fd);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
