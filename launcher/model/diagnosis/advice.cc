#include "launcher/model/diagnosis/advice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ranges>
#include <string_view>
#include <vector>

#include "launcher/base/text.h"

namespace dslaunch {
namespace {

/// A failure that shows in a line holding both texts of one of its signs.
struct KnownError {
  std::vector<std::array<std::string_view, 2>> signs;
  std::string_view advice;
};

const std::array<KnownError, 5> kKnownErrors = {{
    {{{"CUDA out of memory"},
      {"CUDA error: out of memory"},
      {"Cuda failure", "out of memory"},
      {"cudaErrorMemoryAllocation"},
      {"CUBLAS_STATUS_ALLOC_FAILED"}},
     "The GPU ran out of memory. Try a smaller batch with gradient accumulation, activation "
     "checkpointing or a higher ZeRO stage, and look in nvidia-smi for another process on that "
     "GPU."},
    {{{"insufficient shared memory"},
      {"out of shared memory"},
      {"/dev/shm", "No space left on device"},
      {"</torch_", "No space left on device"},
      {"shared memory", "No space left on device"},
      {"Error while creating shared memory segment"}},
     "Shared memory (/dev/shm) seems to be full. Enlarge it (docker run --shm-size=8g, or "
     "--ipc=host), or use fewer data-loader workers."},
    {{{"EADDRINUSE"}, {"Address already in use"}, {"address already in use"}},
     "A port that it tried to listen on is in use; `ss -ltnp` shows by what. If it is the master "
     "port, choose another, or set none (neither --master-port nor in the script) and dslaunch "
     "picks a free one."},
    {{{"EOFError: EOF when reading a line"}, {"BdbQuit"}, {"GetPassWarning"}},
     "It seems to have asked for input and got none. At a terminal any rank can be answered; a "
     "file "
     "or a pipe goes to rank 0 alone, or to --stdin RANK."},
    {{{"/dev/tty", "No such device or address"},
      {"could not read", "No such device or address"},
      {"a terminal is required"}},
     "It wanted to ask on /dev/tty, which ranks do not have. Let it read standard input, or give "
     "it the answer in a variable or a file."},
}};

bool ShowsSignOf(const KnownError& error, std::string_view line) {
  return std::ranges::any_of(error.signs, [&](const auto& sign) {
    return line.find(sign[0]) != std::string_view::npos &&
           line.find(sign[1]) != std::string_view::npos;
  });
}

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

  std::vector<std::string_view> lines(end.last_lines().begin(), end.last_lines().end());
  for (const auto line : std::views::split(end.traceback(), '\n')) {
    lines.emplace_back(line.begin(), line.end());
  }
  std::vector<std::string> advice;
  if (const auto evidence = Trim(end.evidence()); !evidence.empty()) advice.emplace_back(evidence);
  for (const KnownError& error : kKnownErrors) {
    if (std::ranges::any_of(lines,
                            [&](std::string_view line) { return ShowsSignOf(error, line); })) {
      advice.emplace_back(error.advice);
    }
  }
  // These two follow from the known errors, so what they mean in general would only distract.
  const bool is_explained =
      !end.evidence().empty() ||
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
