#include "launcher/node/inspect/process_state.h"

#include <sys/syscall.h>

#include <sstream>

#include "launcher/base/proc.h"

namespace dslaunch {
namespace {

bool WaitsOnlyForTime(pid_t pid) {
  if (ReadProc(pid, "wchan").find("nanosleep") != std::string::npos) return true;
  std::istringstream call(ReadProc(pid, "syscall"));
  long number = -1;
  std::string first_argument;
  if (!(call >> number >> first_argument)) return false;
  // Python before 3.11 sleeps in a select() on no descriptors.
  bool is_select = number == SYS_pselect6;
#ifdef SYS_select
  is_select = is_select || number == SYS_select;
#endif
  return number == SYS_nanosleep || number == SYS_clock_nanosleep ||
         (is_select && first_argument == "0x0");
}

}  // namespace

v1::RankStack::State ReadState(pid_t pid) {
  const std::string status = ReadProc(pid, "status");
  const std::string_view state = ValueAfter(status, "State:");
  switch (state.empty() ? 'X' : state.front()) {
    case 'R':
      return v1::RankStack::RUNNING;
    case 'S':
      return WaitsOnlyForTime(pid) ? v1::RankStack::SLEEPING : v1::RankStack::BLOCKED;
    case 'T':
    case 't':
      return v1::RankStack::STOPPED;
    case 'D':
      return v1::RankStack::UNINTERRUPTIBLE;
    case 'X':
    case 'Z':
      return v1::RankStack::EXITED;
    default:
      return v1::RankStack::UNKNOWN;
  }
}

}  // namespace dslaunch
