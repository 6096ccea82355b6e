#include "launcher/base/spawn.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <boost/asio/io_context.hpp>
#include <boost/process/v2/posix/vfork_launcher.hpp>
#include <boost/process/v2/process.hpp>
#include <csignal>
#include <optional>
#include <system_error>

namespace dslaunch {
namespace {

namespace process = boost::process::v2;

#ifdef __SANITIZE_THREAD__
// TSan turns vfork into fork, after which exec's error would never reach us.
using Launcher = process::posix::default_launcher;
#else
using Launcher = process::posix::vfork_launcher;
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

int PrepareChild(const SpawnOptions& options, pid_t parent) {
  if (::setsid() < 0 || ::dup2(options.stdin_fd, STDIN_FILENO) < 0 ||
      ::dup2(options.stdout_fd, STDOUT_FILENO) < 0 ||
      ::dup2(options.stderr_fd, STDERR_FILENO) < 0) {
    return errno;
  }
  ::prctl(PR_SET_PDEATHSIG, options.parent_death_signal);
  if (::getppid() != parent) return ESRCH;
  if (original_open_file_limit) ::setrlimit(RLIMIT_NOFILE, &*original_open_file_limit);
  if (const int error = options.before_exec ? options.before_exec() : 0) return error;

  for (int signal = 1; signal < NSIG; ++signal) static_cast<void>(std::signal(signal, SIG_DFL));
  sigset_t none;
  ::sigemptyset(&none);
  return ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

/// A Boost.Process initializer.
struct ChildSetup {
  const SpawnOptions* options;
  const char* const* argv;
  const char* const* environment;
  pid_t parent;

  // NOLINTNEXTLINE(readability-identifier-naming): Boost.Process names it.
  boost::system::error_code on_exec_setup(process::posix::default_launcher& launcher,
                                          const process::filesystem::path& /*executable*/,
                                          const char* const*& command_line) const {
    command_line = argv;
    launcher.env = environment;
    return {PrepareChild(*options, parent), boost::system::system_category()};
  }
};

}  // namespace

pid_t Spawn(boost::asio::io_context& io, const SpawnOptions& options) {
  std::vector<std::string> variables;
  variables.reserve(options.environment.size());
  for (const auto& [name, value] : options.environment) {
    variables.emplace_back(name).append("=").append(value);
  }
  const std::vector<const char*> argv = Pointers(options.argv);
  const std::vector<const char*> environment = Pointers(variables);

  // None of our handlers may run in a child that still shares our memory.
  sigset_t all;
  sigset_t previous;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &previous);
  boost::system::error_code error;
  auto child = Launcher{}(io.get_executor(), error, process::filesystem::path(options.executable),
                          std::vector<std::string>{},
                          ChildSetup{.options = &options,
                                     .argv = argv.data(),
                                     .environment = environment.data(),
                                     .parent = ::getpid()});
  ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (error) {
    throw std::system_error(error.value(), std::generic_category(),
                            "cannot run " + options.executable);
  }
  // ~process would kill the child, and the caller owns its status.
  return child.detach().id();
}

void RaiseOpenFileLimit() {
  rlimit limit{};
  if (original_open_file_limit || ::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  original_open_file_limit = limit;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace dslaunch
