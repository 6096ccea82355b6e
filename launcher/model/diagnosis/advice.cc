#include "launcher/model/diagnosis/advice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "launcher/base/text.h"
#include "launcher/model/diagnosis/gpu_faults.h"
#include "launcher/model/diagnosis/known_errors.h"

namespace dslaunch {
namespace {

std::string_view MeaningOf(int signal) {
  switch (signal) {
    case SIGSEGV:
      return "SIGSEGV is an invalid memory access in native code, or a stack overflow. "
             "PYTHONFAULTHANDLER=1 shows the Python line, and a core dump (ulimit -c unlimited) "
             "the native one.";
    case SIGBUS:
      return "SIGBUS usually means that a mapped file lost its storage: /dev/shm or a disk is "
             "full, or a library or data file was rewritten while in use.";
    case SIGABRT:
      return "SIGABRT usually comes from the program itself: a failed assertion, an uncaught C++ "
             "exception or NCCL's watchdog. The reason is normally in its last lines.";
    case SIGILL:
      return "SIGILL usually means that the program or a library was built for a newer CPU than "
             "this node's.";
    case SIGFPE:
      return "SIGFPE usually means an integer division by zero in native code.";
    case SIGKILL:
      return "dslaunch did not send this SIGKILL. Look for a user, a scheduler or a watchdog that "
             "did, and in the node's kernel log (dmesg -T).";
    case SIGTERM:
    case SIGINT:
    case SIGHUP:
    case SIGQUIT:
      return "dslaunch was not stopping the job: look for a user, a scheduler or a shutdown that "
             "sent the signal.";
    case SIGUSR1:
    case SIGUSR2:
      return "The program has no handler for this signal, which schedulers send as a warning "
             "before a time limit.";
    case SIGPIPE:
      return "SIGPIPE means that it wrote to a pipe or a socket whose reader had gone.";
    case SIGXCPU:
      return "SIGXCPU means that it used up its CPU time: raise the limit (ulimit -t).";
    case SIGXFSZ:
      return "SIGXFSZ means that it wrote too large a file: raise the limit (ulimit -f).";
    case SIGSYS:
      return "SIGSYS means that a sandbox (seccomp) forbids a system call that it made.";
    default:
      return "";
  }
}

}  // namespace

std::string AdviseOn(const v1::RankEnded& end) {
  if (!end.was_stopped() && end.signal() == 0 && end.exit_code() == 0) return "";

  std::vector<std::string> advice;
  if (const auto evidence = Trim(end.evidence()); !evidence.empty()) advice.emplace_back(evidence);
  std::ranges::move(DescribeGpuReports(end), std::back_inserter(advice));
  for (Sighting& sighting : FindKnownErrors(end)) advice.push_back(std::move(sighting.advice));
  // These two follow from the known errors, so what they mean in general would only distract.
  const bool is_explained =
      !end.evidence().empty() || FindNodeFault(end).has_value() ||
      (!advice.empty() && (end.signal() == SIGABRT || end.signal() == SIGBUS));
  const int signal = end.has_signal() ? end.signal() : end.exit_code() - 128;
  if (!is_explained && !end.was_stopped() && !MeaningOf(signal).empty()) {
    if (!end.has_signal()) {
      advice.push_back(fmt::format("A shell exits with code {} when its command is killed by {}.",
                                   end.exit_code(), SignalName(signal)));
    }
    advice.emplace_back(MeaningOf(signal));
  }
  return fmt::to_string(fmt::join(advice, "\n"));
}

}  // namespace dslaunch
