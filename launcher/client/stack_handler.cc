// The rank's half of launcher/node/inspect/stack_handler.h. The agent turns the addresses into
// names.
#include <execinfo.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <climits>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "dslaunch/dslaunch.h"

namespace {

std::atomic<int> answer_file = -1;

void WriteStack(int /*signal*/) {
  constexpr int kMostFrames = 128;
  constexpr std::size_t kOwnFrames = 2;  // This handler, and the kernel's way back from it.
  constexpr std::size_t kLongestLine = 17;
  constexpr std::string_view kEnd = "end\n";
  const int saved_errno = errno;
  std::array<void*, kMostFrames> frames{};
  const auto count = static_cast<std::size_t>(::backtrace(frames.data(), kMostFrames));
  std::array<char, kMostFrames * kLongestLine> text{};
  char* end = text.data();
  for (std::size_t i = kOwnFrames; i < count; ++i) {
    end =
        std::to_chars(end, end + kLongestLine, reinterpret_cast<std::uintptr_t>(frames[i]), 16).ptr;
    *end++ = '\n';
  }
  end += kEnd.copy(end, kEnd.size());
  [[maybe_unused]] const ssize_t written =
      ::write(answer_file, text.data(), static_cast<std::size_t>(end - text.data()));
  errno = saved_errno;
}

}  // namespace

int dslaunch_enable_stacks(void) {
  const char* folder = std::getenv("DSLAUNCH_STACK_DIR");
  struct sigaction action{};
  if (folder == nullptr || ::sigaction(SIGURG, nullptr, &action) != 0 ||
      (action.sa_handler != SIG_DFL && action.sa_handler != WriteStack)) {
    return 0;
  }
  std::array<char, PATH_MAX> path{};
  if (std::snprintf(path.data(), path.size(), "%s/stack-v1-%d", folder, ::getpid()) < 0) return 0;
  const int file = ::open(path.data(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (file < 0) return 0;
  if (const int earlier = answer_file.exchange(file); earlier >= 0) ::close(earlier);

  // The first call loads the unwinder, which a signal handler must not do.
  void* frame = nullptr;
  ::backtrace(&frame, 1);
  action.sa_handler = WriteStack;
  action.sa_flags = SA_RESTART;
  return ::sigaction(SIGURG, &action, nullptr) == 0 ? 1 : 0;
}
