#include "launcher/base/spawn.h"

#define BOOST_PROCESS_V2_DISABLE_NOTIFY_FORK
#define BOOST_PROCESS_USE_STD_FS

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bitset>
#include <boost/asio/io_context.hpp>
#include <boost/process/v2/posix/vfork_launcher.hpp>
#include <cerrno>
#include <csignal>
#include <optional>
#include <thread>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/proc.h"
#include "launcher/base/signal_watcher.h"

// Callers reap their children. The library's own handle would take over SIGCHLD, or need Linux 5.3,
// and its destructor waits without limit for a child that may be frozen.
template <>
struct boost::process::v2::basic_process<boost::asio::io_context::executor_type> {
  explicit basic_process(const auto& /*executor*/, pid_t started = -1) : pid(started) {}
  pid_t pid;
};

// All that the headers need of libboost_process, which would load ICU at every start, and whose
// version lists /dev/fd in each child. Beside 0 to 2, at most a pipe for exec's error is listed.
void boost::process::v2::posix::detail::close_all(const std::vector<int>& whitelist,
                                                  error_code& /*ec*/) {
  for (int fd = STDERR_FILENO + 1; fd < whitelist.back(); ++fd) ::close(fd);
  dslaunch::CloseDescriptorsFrom(static_cast<unsigned>(whitelist.back()) + 1);
}

namespace dslaunch {
namespace {

#ifdef __SANITIZE_THREAD__  // TSan turns vfork into fork, so there exec's error needs a pipe.
using ProcessLauncher = boost::process::posix::default_launcher;
#else  // fork would copy our page tables for each child.
using ProcessLauncher = boost::process::posix::vfork_launcher;
#endif

// Programs that use select() break under a limit above 1024, so children get the original.
std::optional<rlimit> original_open_file_limit;

std::vector<const char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

/// Read once: a process settles them as it starts.
std::bitset<NSIG> ChangedSignals() {
  static const auto changed = [] {
    std::bitset<NSIG> signals;
    for (std::size_t signal = 1; signal < signals.size(); ++signal) {
      struct sigaction action{};
      signals[signal] = ::sigaction(static_cast<int>(signal), nullptr, &action) == 0 &&
                        action.sa_handler != SIG_DFL;
    }
    return signals;
  }();
  return changed;
}

/// Empty where the kernel can close them all at once.
std::vector<int> DescriptorsToCloseOneByOne() {
  static const bool has_close_range = CloseDescriptorsFrom(~0U);
  if (has_close_range) return {};
  std::vector<int> open = ListIds("/proc/self/fd");
  std::erase_if(open, [](int fd) { return fd <= STDERR_FILENO; });
  return open;
}

/// What the library does not do for a child, which shares our memory: system calls only.
struct ChildSetup {
  const SpawnOptions* options;
  std::bitset<NSIG> signals_to_reset = ChangedSignals();
  std::vector<int> to_close = DescriptorsToCloseOneByOne();
  pid_t parent = ::getpid();

  /// The library reports errno, whatever error it is given.
  boost::system::error_code on_exec_setup(auto&... /*unused*/) const {
    errno = Apply();
    return {errno, boost::system::system_category()};
  }

  [[nodiscard]] int Apply() const {
    if ((options->leads_session ? ::setsid() : ::setpgid(0, 0)) < 0 ||
        ::dup2(options->stdin_fd, STDIN_FILENO) < 0 ||
        ::dup2(options->stdout_fd, STDOUT_FILENO) < 0 ||
        ::dup2(options->stderr_fd, STDERR_FILENO) < 0) {
      return errno;
    }
    ::prctl(PR_SET_PDEATHSIG, options->parent_death_signal);
    if (::getppid() != parent) return ESRCH;
    if (const int error = options->before_exec ? options->before_exec() : 0) return error;

    for (const int fd : to_close) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (original_open_file_limit) ::setrlimit(RLIMIT_NOFILE, &*original_open_file_limit);
    for (std::size_t signal = 1; signal < signals_to_reset.size(); ++signal) {
      if (!signals_to_reset[signal]) continue;
      static_cast<void>(std::signal(static_cast<int>(signal), SIG_DFL));
    }
    sigset_t none;
    ::sigemptyset(&none);
    return ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  }
};

}  // namespace

pid_t Spawn(const SpawnOptions& options) {
  std::vector<std::string> variables;
  variables.reserve(options.environment.size());
  for (const auto& [name, value] : options.environment) {
    variables.emplace_back(name).append("=").append(value);
  }
  const std::vector<const char*> environment = Pointers(variables);
  ProcessLauncher launcher;
  launcher.env = environment.data();
  boost::asio::io_context never_run;
  boost::system::error_code error;

  // None of our handlers may run in a child that still shares our memory.
  const AllSignalsBlocked blocked;
  const auto child = launcher(never_run, error, options.executable, Pointers(options.argv).data(),
                              ChildSetup{.options = &options});
  if (!error) return child.pid;
  errno = error.value();
  ThrowErrno("cannot run " + options.executable);
}

void RaiseOpenFileLimit() {
  rlimit limit{};
  if (original_open_file_limit || ::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  original_open_file_limit = limit;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

std::optional<int> ReapDyingChild(pid_t child) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  int status = 0;
  pid_t reaped = 0;
  while ((reaped = ::waitpid(child, &status, WNOHANG)) == 0 && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return reaped == child ? std::optional(status) : std::nullopt;
}

}  // namespace dslaunch
