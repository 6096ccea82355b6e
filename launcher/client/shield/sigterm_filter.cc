// Preloaded (see shield.h). The process misses a SIGTERM from the pid in DSLAUNCH_SHIELD_FROM, and
// takes any other as it asked to. Blocking or ignoring the signal could not do that: a data loader
// sets its own handler, and its parent ends it with the same signal.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

namespace {

using Action = struct sigaction;

pid_t unwanted_sender = 0;
Action wanted{};  ///< What the program believes to be in force while Filter is.
/// Whose `wanted` is. The child of a vfork shares it, and must not change it.
pid_t owner = 0;

int RealSigaction(int number, const Action* action, Action* previous) {
  static decltype(&::sigaction) real = nullptr;
  if (real == nullptr) real = reinterpret_cast<decltype(real)>(::dlsym(RTLD_NEXT, "sigaction"));
  return real(number, action, previous);
}

bool IsUnwanted(const siginfo_t& info) {
  return unwanted_sender > 0 && info.si_signo == SIGTERM && info.si_code == SI_USER &&
         info.si_pid == unwanted_sender;
}

bool HasFlag(const Action& action, unsigned flag) {
  return (static_cast<unsigned>(action.sa_flags) & flag) != 0;
}

void Filter(int number, siginfo_t* info, void* context) {
  if (IsUnwanted(*info)) return;
  const Action action = wanted;
  if (action.sa_handler == SIG_DFL) {
    RealSigaction(number, &action, nullptr);
    static_cast<void>(::raise(number));
    return;
  }
  if (HasFlag(action, SA_RESETHAND)) wanted = {};
  if (HasFlag(action, SA_SIGINFO)) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
}

int InstallFilter(const Action& action) {
  wanted = action;
  Action filtered = action;
  filtered.sa_sigaction = Filter;
  const unsigned added = SA_SIGINFO | (action.sa_handler == SIG_DFL ? SA_RESTART : 0);
  filtered.sa_flags =
      static_cast<int>((static_cast<unsigned>(action.sa_flags) | added) & ~SA_RESETHAND);
  return RealSigaction(SIGTERM, &filtered, nullptr);
}

[[gnu::constructor]] void Begin() {
  Action inherited{};
  RealSigaction(SIGTERM, nullptr, &inherited);  // Now, as no handler may call dlsym.
  const char* sender = std::getenv("DSLAUNCH_SHIELD_FROM");
  if (sender == nullptr) return;
  unwanted_sender = static_cast<pid_t>(std::strtol(sender, nullptr, 10));
  owner = ::getpid();
  ::pthread_atfork(nullptr, nullptr, [] { owner = ::getpid(); });
  if (inherited.sa_handler != SIG_IGN) InstallFilter(inherited);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" int sigaction(int number, const Action* action, Action* previous) noexcept {
  if (number != SIGTERM) return RealSigaction(number, action, previous);
  Action before{};
  RealSigaction(number, nullptr, &before);
  if (before.sa_sigaction == Filter) before = wanted;
  if (action != nullptr) {
    const bool filters = action->sa_handler != SIG_IGN && owner == ::getpid();
    if ((filters ? InstallFilter(*action) : RealSigaction(number, action, nullptr)) != 0) return -1;
  }
  if (previous != nullptr) *previous = before;
  return 0;
}

// libc's own does not come by the above.
extern "C" sighandler_t signal(int number, sighandler_t handler) noexcept {
  Action action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  Action previous{};
  return sigaction(number, &action, &previous) == 0 ? previous.sa_handler : SIG_ERR;
}

// This is how srun takes its signals.
extern "C" int sigwait(const sigset_t* set, int* number) {
  siginfo_t info{};
  do {
    *number = ::sigwaitinfo(set, &info);
  } while (*number < 0 ? errno == EINTR : IsUnwanted(info));
  return *number < 0 ? errno : 0;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
