#include "launcher/node/agent/input/input_waits.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <sstream>
#include <vector>

#include "launcher/base/fd.h"
#include "launcher/base/proc.h"
#include "launcher/base/process_stat.h"

namespace dslaunch {
namespace {

/// How far into a program's set of descriptors to look.
constexpr std::uint64_t kMostAwaited = 64;

template <typename Item>
std::vector<Item> ReadItems(pid_t pid, std::uint64_t address, std::uint64_t count) {
  if (address == 0) return {};
  std::vector<Item> items(count);
  const UniqueFd memory(::open(fmt::format("/proc/{}/mem", pid).c_str(), O_RDONLY | O_CLOEXEC));
  const ssize_t got =
      ::pread(memory.Get(), items.data(), count * sizeof(Item), static_cast<off_t>(address));
  items.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)) / sizeof(Item));
  return items;
}

std::vector<int> SelectedDescriptors(pid_t pid, std::uint64_t count, std::uint64_t address) {
  std::vector<int> fds;
  for (const std::uint64_t bits : ReadItems<std::uint64_t>(pid, address, 1)) {
    for (std::uint64_t fd = 0; fd < std::min(count, kMostAwaited); ++fd) {
      if (((bits >> fd) & 1U) != 0) fds.push_back(static_cast<int>(fd));
    }
  }
  return fds;
}

std::vector<int> PolledDescriptors(pid_t pid, std::uint64_t address, std::uint64_t count) {
  std::vector<int> fds;
  for (const pollfd& entry : ReadItems<pollfd>(pid, address, std::min(count, kMostAwaited))) {
    if ((entry.events & POLLIN) != 0) fds.push_back(entry.fd);
  }
  return fds;
}

std::vector<int> EpollDescriptors(pid_t pid, std::uint64_t epoll) {
  std::vector<int> fds;
  std::istringstream words(ReadProc(pid, fmt::format("fdinfo/{}", epoll)));
  for (std::string word; fds.size() < kMostAwaited && words >> word;) {
    if (word == "tfd:") words >> fds.emplace_back();
  }
  return fds;
}

std::vector<int> AwaitedDescriptors(pid_t pid, pid_t thread) {
  std::istringstream call(ReadProc(pid, fmt::format("task/{}/syscall", thread)));
  long number = -1;
  std::uint64_t first = 0;
  std::uint64_t second = 0;
  if (!(call >> number >> std::hex >> first >> second)) return {};
  switch (number) {
    case SYS_read:
    case SYS_readv:
      return {static_cast<int>(first)};
    case SYS_select:
    case SYS_pselect6:
      return SelectedDescriptors(pid, first, second);
    case SYS_poll:
    case SYS_ppoll:
      return PolledDescriptors(pid, first, second);
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      return EpollDescriptors(pid, first);
    default:
      return {};
  }
}

}  // namespace

std::string NameInProc(int fd) {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", fd), ignored);
}

bool WaitsToRead(pid_t pid, const std::string& name, bool in_any_thread) {
  std::vector<pid_t> family = {pid};
  for (std::size_t next = 0; next < family.size(); ++next) {
    const pid_t member = family[next];
    const std::vector<pid_t> threads =
        in_any_thread ? ListIds(fmt::format("/proc/{}/task", member)) : std::vector{member};
    for (const pid_t thread : threads) {
      for (const int fd : AwaitedDescriptors(member, thread)) {
        if (ReadProcLink(member, fmt::format("fd/{}", fd)) == name) return true;
      }
      std::istringstream children(ReadProc(member, fmt::format("task/{}/children", thread)));
      for (pid_t child = 0; children >> child;) family.push_back(child);
    }
  }
  return false;
}

}  // namespace dslaunch
