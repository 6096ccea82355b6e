#include "launcher/node/inspect/sleeps.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <ctime>
#include <optional>
#include <sstream>

#include "launcher/base/fd.h"
#include "launcher/base/proc.h"

namespace dslaunch {
namespace {

using Seconds = std::chrono::duration<double>;

Seconds ToSeconds(const timespec& time) {
  return Seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::optional<Seconds> ReadTime(pid_t thread, std::uint64_t address) {
  const UniqueFd memory(::open(fmt::format("/proc/{}/mem", thread).c_str(), O_RDONLY | O_CLOEXEC));
  timespec time{};
  const ssize_t size = ::pread(memory.Get(), &time, sizeof time, static_cast<off_t>(address));
  if (std::cmp_not_equal(size, sizeof time)) return std::nullopt;
  return ToSeconds(time);
}

}  // namespace

std::optional<Seconds> ReadSleep(pid_t thread) {
  std::istringstream call(ReadProc(thread, "syscall"));
  long number = -1;
  std::array<std::uint64_t, 5> arguments{};
  call >> number >> std::hex;
  for (std::uint64_t& argument : arguments) call >> argument;
  if (!call) return std::nullopt;

  // Python before 3.11 sleeps in a select() on no descriptors. Its timeval reads as whole seconds.
  bool is_select = number == SYS_pselect6;
#ifdef SYS_select
  is_select = is_select || number == SYS_select;
#endif
  if (is_select && arguments[0] == 0) return ReadTime(thread, arguments[4]);
  if (number == SYS_nanosleep) return ReadTime(thread, arguments[0]);
  if (number != SYS_clock_nanosleep) return std::nullopt;
  const std::optional<Seconds> time = ReadTime(thread, arguments[2]);
  if (!time || arguments[1] != TIMER_ABSTIME) return time;
  timespec now{};
  ::clock_gettime(static_cast<clockid_t>(arguments[0]), &now);
  return *time - ToSeconds(now);
}

std::vector<Seconds> ReadSleeps(pid_t pid) {
  std::vector<Seconds> sleeps;
  for (const pid_t thread : ListIds(fmt::format("/proc/{}/task", pid))) {
    if (const auto sleep = ReadSleep(thread)) sleeps.push_back(*sleep);
  }
  return sleeps;
}

}  // namespace dslaunch
