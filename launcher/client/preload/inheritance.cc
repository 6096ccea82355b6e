// Our path means nothing to another user, in a container, on another machine or after the job, and
// the loader would complain of it there in every program. So it leaves LD_PRELOAD when a program
// starts, and is put back only for a child that can load it.
#include <alloca.h>
#include <spawn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "launcher/client/preload/libc.h"

// Children call much of this between vfork and exec, so it takes memory only from the stack.
namespace dslaunch::preload {
namespace {

constexpr std::string_view kAssignment = "LD_PRELOAD=";

/// dslaunch brings a library of its own. The others may drop privileges as late as the exec, or
/// lead to another libc.
constexpr std::array<std::string_view, 9> kLastHeirs = {"dslaunch", "setpriv",   "capsh",
                                                        "bwrap",    "chroot",    "unshare",
                                                        "nsenter",  "apptainer", "singularity"};

const char* own_path = nullptr;  ///< Null if it is not to be passed on.
struct stat own_file;
uid_t first_user = 0;

bool IsPreloadList(std::string_view entry) { return entry.starts_with(kAssignment); }

std::size_t CountEntries(char* const* list) {
  std::size_t count = 0;
  while (list != nullptr && list[count] != nullptr) ++count;
  return count;
}

bool ChildCanLoadUs() {
  struct stat file{};
  return own_path != nullptr && ::getuid() == first_user && ::geteuid() == first_user &&
         ::stat(own_path, &file) == 0 && file.st_dev == own_file.st_dev &&
         file.st_ino == own_file.st_ino;
}

/// Calls `start` with the environment that a child gets. One without LD_PRELOAD stays so.
template <typename Start>
int PassOn(char* const* environment, const Start& start) {
  const std::size_t count = CountEntries(environment);
  char* const* list = std::find_if(environment, environment + count, IsPreloadList);
  if (list == environment + count || !ChildCanLoadUs() || std::strstr(*list, own_path) != nullptr) {
    return start(environment);
  }
  auto* entry = static_cast<char*>(alloca(std::strlen(*list) + std::strlen(own_path) + 2));
  ::stpcpy(::stpcpy(::stpcpy(entry, *list), *list == kAssignment ? "" : ":"), own_path);
  auto* copy = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
  std::copy_n(environment, count + 1, copy);
  copy[list - environment] = entry;
  return start(copy);
}

/// Calls `start` with the arguments of an execl as an array.
template <typename Start>
int WithArray(const char* first, va_list others, const Start& start) {
  va_list counted;
  va_copy(counted, others);
  std::size_t count = 1;
  while (va_arg(counted, char*) != nullptr) ++count;
  va_end(counted);
  auto* argv = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
  argv[0] = const_cast<char*>(first);
  for (std::size_t i = 1; i <= count; ++i) argv[i] = va_arg(others, char*);
  return start(argv);
}

/// The entry stays, even if empty: Go finds the kernel's vector by counting the entries.
void LeaveEnvironment(const char* path) {
  char** const end = environ + CountEntries(environ);
  char** list = std::find_if(environ, end, IsPreloadList);
  const char* ours = list == end ? nullptr : std::strstr(*list, path);
  char* entry = ours == nullptr ? nullptr : ::strdup(*list);
  if (entry == nullptr) return;
  ::stpcpy(entry + (ours - *list) - (ours[-1] == ':' ? 1 : 0), ours + std::strlen(path));
  *list = entry;
}

auto* NextExecve() { return Next<::execve>("execve"); }
auto* NextExecvpe() { return Next<::execvpe>("execvpe"); }

[[gnu::constructor]] void Inherit() {
  const int saved_errno = errno;
  NextExecve();
  NextExecvpe();
  if (Dl_info self{}; ::dladdr(&first_user, &self) != 0) {
    LeaveEnvironment(self.dli_fname);
    first_user = ::geteuid();
    if (std::ranges::count(kLastHeirs, program_invocation_short_name) == 0 &&
        ::stat(self.dli_fname, &own_file) == 0) {
      own_path = self.dli_fname;
    }
  }
  errno = saved_errno;
}

}  // namespace
}  // namespace dslaunch::preload

using namespace dslaunch::preload;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// NOLINTBEGIN(modernize-avoid-variadic-functions)
#pragma GCC visibility push(default)
extern "C" {

int execve(const char* path, char* const* argv, char* const* environment) noexcept {
  return PassOn(environment, [&](char* const* given) { return NextExecve()(path, argv, given); });
}

int execvpe(const char* name, char* const* argv, char* const* environment) noexcept {
  return PassOn(environment, [&](char* const* given) { return NextExecvpe()(name, argv, given); });
}

int execv(const char* path, char* const* argv) noexcept { return execve(path, argv, environ); }

int execvp(const char* name, char* const* argv) noexcept { return execvpe(name, argv, environ); }

int execl(const char* path, const char* first, ...) noexcept {
  va_list others;
  va_start(others, first);
  const int result = WithArray(first, others, [&](char* const* argv) { return execv(path, argv); });
  va_end(others);
  return result;
}

int execlp(const char* name, const char* first, ...) noexcept {
  va_list others;
  va_start(others, first);
  const int result =
      WithArray(first, others, [&](char* const* argv) { return execvp(name, argv); });
  va_end(others);
  return result;
}

int posix_spawn(pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, char* const* argv, char* const* environment) {
  return PassOn(environment, [&](char* const* given) {
    return Next<posix_spawn>("posix_spawn")(pid, path, actions, attributes, argv, given);
  });
}

int posix_spawnp(pid_t* pid, const char* name, const posix_spawn_file_actions_t* actions,
                 const posix_spawnattr_t* attributes, char* const* argv, char* const* environment) {
  return PassOn(environment, [&](char* const* given) {
    return Next<posix_spawnp>("posix_spawnp")(pid, name, actions, attributes, argv, given);
  });
}

// It takes no environment, so its shell is told to put us back.
int system(const char* command) {
  char* longer = nullptr;
  if (command == nullptr || std::getenv("LD_PRELOAD") == nullptr || !ChildCanLoadUs() ||
      ::asprintf(&longer, "LD_PRELOAD=$LD_PRELOAD:%s; %s", own_path, command) < 0) {
    return Next<system>("system")(command);
  }
  const int status = Next<system>("system")(longer);
  std::free(longer);
  return status;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(modernize-avoid-variadic-functions)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
