#include "launcher/client/preload/preload.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <initializer_list>

#include "launcher/client/preload/flood.h"
#include "launcher/client/preload/libc.h"

namespace dslaunch::preload {
namespace {

dev_t launcher_device = 0;
ino_t launcher_inode = 0;

bool ProgramIsOneOf(std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, program_invocation_short_name) != names.end();
}

/// A pager copies its input to a pipe, where on a terminal it would wait for a key or drop the
/// rest. Returns in the child, whose stdout is such a pipe.
void HideTerminal() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
  const pid_t pager = ::fork();
  if (pager == 0) ::dup2(ends[1], STDOUT_FILENO);
  ::close(ends[1]);
  if (pager <= 0) {
    ::close(ends[0]);
    return;
  }
  std::array<char, PIPE_BUF> block{};
  for (ssize_t got = 0; (got = ::read(ends[0], block.data(), block.size())) > 0;) {
    if (::write(STDOUT_FILENO, block.data(), static_cast<std::size_t>(got)) != got) ::_exit(1);
  }
  int status = 0;
  ::waitpid(pager, &status, 0);
  ::_exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

[[gnu::constructor]] void Start() {
  const int saved_errno = errno;
  if (const char* named = std::getenv(kStdoutVariable)) {
    char* colon = nullptr;
    launcher_device = std::strtoull(named, &colon, 10);
    if (*colon == ':') launcher_inode = std::strtoull(colon + 1, nullptr, 10);
  }
  if (ProgramIsOneOf({"less", "more", "pager"}) && WritesToLauncher() &&
      ::isatty(STDOUT_FILENO) != 0) {
    HideTerminal();
  }
  // libc would keep a pipe's lines until it has 4 KiB, and a crash would take them along.
  if (WritesToLauncher()) BufferStdoutByLine();
  errno = saved_errno;
}

}  // namespace

bool WritesToLauncher() {
  struct stat status{};
  return launcher_inode != 0 && ::fstat(STDOUT_FILENO, &status) == 0 &&
         status.st_dev == launcher_device && status.st_ino == launcher_inode;
}

}  // namespace dslaunch::preload
