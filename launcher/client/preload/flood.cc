#include "launcher/client/preload/flood.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdio_ext.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <utility>

#include "launcher/client/preload/libc.h"
#include "launcher/client/preload/ring.h"

// stdout is locked here, so all waits are bare system calls, in which no thread can be cancelled.
namespace dslaunch::preload {
namespace {

/// A flood is this many whole lines in a row within this time.
constexpr int kBurstLines = 512;
constexpr std::int64_t kBurstNs = 10'000'000;

/// How long the pipe is taken to stay empty: too short for a child to be started and print.
constexpr std::int64_t kTrustNs = 50'000;

constexpr timespec kPause{.tv_sec = 0, .tv_nsec = 200'000};
constexpr int kMostPauses = 50;

/// It lies at the start of the buffer, where libc puts the next thing that it is given.
constexpr std::string_view kMark = "\xf8\xf9\xfa\xfb\xfc\xfd\xfe\xff";

std::array<char, BUFSIZ> stdout_buffer;
Ring* ring = nullptr;
bool has_sought_ring = false;
std::atomic<int> burst_lines = 0;  ///< Above kBurstLines during a flood.
std::int64_t burst_began_at = 0;
std::int64_t trusted_until = 0;

std::int64_t Now() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

Ring* MapRing() {
  const char* named = std::getenv(kRingVariable);
  if (named == nullptr || !WritesToLauncher()) return nullptr;
  char* colon = nullptr;
  const off_t offset = std::strtol(named, &colon, 10);
  if (*colon != ':') return nullptr;
  const auto file =
      static_cast<int>(::syscall(SYS_openat, AT_FDCWD, colon + 1, O_RDWR | O_CLOEXEC));
  if (file < 0) return nullptr;
  void* memory = ::mmap(nullptr, sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
  ::syscall(SYS_close, file);
  return memory == MAP_FAILED ? nullptr : static_cast<Ring*>(memory);
}

/// Whether the program has left stdout as we set it up, and no start of a line waits there.
bool IsAtLineStart() {
  return stdout->_IO_buf_base == stdout_buffer.data() && ::__flbf(stdout) != 0 &&
         ::__fpending(stdout) == 0;
}

bool TrustPipe() {
  int unread = 0;
  if (!WritesToLauncher() || ::ioctl(STDOUT_FILENO, FIONREAD, &unread) != 0 || unread > 0) {
    return false;
  }
  trusted_until = Now() + kTrustNs;
  return true;
}

bool BeginFlood() {
  for (int pauses = 0; ring != nullptr && pauses < kMostPauses && WritesToLauncher(); ++pauses) {
    if (ring->state != Ring::State::kClosed && TrustPipe()) {
      std::memcpy(stdout_buffer.data(), kMark.data(), kMark.size());
      return true;
    }
    ::syscall(SYS_nanosleep, &kPause, nullptr);
  }
  return false;
}

/// Returns the new value of `burst_lines`.
int CountLine(int lines, std::int64_t now) {
  if (lines > kBurstLines) {
    const bool is_marked = std::memcmp(stdout_buffer.data(), kMark.data(), kMark.size()) == 0;
    return is_marked && (now < trusted_until || TrustPipe()) ? lines : 0;
  }
  if (lines == 0 || now - burst_began_at > kBurstNs) {
    burst_began_at = now;
    return 1;
  }
  if (lines == kBurstLines) return BeginFlood() ? lines + 1 : 0;
  if (lines == kBurstLines - 1) {  // This line is the last through the pipe, and wakes the agent.
    if (!std::exchange(has_sought_ring, true)) ring = MapRing();
    if (ring != nullptr) ring->is_wanted = true;
  }
  return lines + 1;
}

std::uint32_t CopyToRing(std::uint32_t position, std::string_view text) {
  const std::size_t at = position % Ring::kSize;
  const std::size_t first = std::min(text.size(), Ring::kSize - at);
  std::memcpy(&ring->bytes[at], text.data(), first);
  if (first < text.size()) std::memcpy(ring->bytes.data(), &text[first], text.size() - first);
  return position + static_cast<std::uint32_t>(text.size());
}

}  // namespace

void BufferStdoutByLine() {
  static_cast<void>(std::setvbuf(stdout, stdout_buffer.data(), _IOLBF, stdout_buffer.size()));
}

bool IsFlooding() {
  const int saved_errno = errno;
  const int lines =
      IsAtLineStart() ? CountLine(burst_lines.load(std::memory_order_relaxed), Now()) : 0;
  burst_lines.store(lines, std::memory_order_relaxed);
  errno = saved_errno;
  return lines > kBurstLines;
}

bool Divert(std::string_view text, std::string_view ending) {
  const std::size_t size = text.size() + ending.size();
  while (size <= Ring::kSize && ring->Change(Ring::State::kOpen, Ring::State::kBeingWritten)) {
    const std::uint32_t written = ring->written.load(std::memory_order_relaxed);
    const std::uint32_t read = ring->read.load(std::memory_order_acquire);
    const bool has_room = written - read <= Ring::kSize - size;
    if (has_room) {
      const std::uint32_t end = CopyToRing(written, text);
      ring->written.store(ending.empty() ? end : CopyToRing(end, ending),
                          std::memory_order_release);
    }
    ring->state.store(Ring::State::kOpen, std::memory_order_release);
    if (has_room) return true;
    const int saved_errno = errno;
    ::syscall(SYS_futex, &ring->read, FUTEX_WAIT, read, nullptr);
    errno = saved_errno;
  }
  EndFlood();
  return false;
}

void EndFlood() { burst_lines.store(0, std::memory_order_relaxed); }

}  // namespace dslaunch::preload
