#include "launcher/node/keeper/rank_spawner.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>

#include "launcher/base/fd.h"
#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/client/preload/preload.h"
#include "launcher/node/keeper/keyboard.h"

namespace dslaunch {
namespace {

/// Nobody types there, so a program that reads its stdout must fail rather than wait.
std::optional<Pipe> OpenRawPty(std::uint32_t columns) {
  UniqueFd master(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!master || ::unlockpt(master.Get()) != 0) return std::nullopt;
  UniqueFd slave(::ioctl(master.Get(), TIOCGPTPEER, O_WRONLY | O_NOCTTY | O_CLOEXEC));
  termios mode{};
  if (!slave || ::tcgetattr(slave.Get(), &mode) != 0) return std::nullopt;
  ::cfmakeraw(&mode);
  const winsize size{.ws_row = 24,
                     .ws_col = static_cast<std::uint16_t>(columns > 0 ? columns : 80)};
  if (::tcsetattr(slave.Get(), TCSANOW, &mode) != 0) return std::nullopt;
  ::ioctl(slave.Get(), TIOCSWINSZ, &size);
  return Pipe{.read = std::move(master), .write = std::move(slave)};
}

/// The kernel's form of a set of CPUs or NUMA nodes.
std::vector<unsigned long> BitMask(const google::protobuf::RepeatedField<std::uint32_t>& members) {
  std::vector<unsigned long> words;
  for (const std::uint32_t member : members) {
    words.resize(std::max<std::size_t>(words.size(), (member / ULONG_WIDTH) + 1));
    words[member / ULONG_WIDTH] |= 1UL << (member % ULONG_WIDTH);
  }
  return words;
}

void Apply(const google::protobuf::RepeatedPtrField<std::string>& pairs, Environment& environment) {
  for (int i = 0; i + 1 < pairs.size(); i += 2) environment[pairs[i]] = pairs[i + 1];
}

/// In memory, because a temporary folder may forbid running code, or be cleared during the job.
/// Empty where the system has no such files.
std::string PublishPreloadLibrary() {
  UniqueFd file(::memfd_create("dslaunch-preload", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || WriteAll(file.Get(), PreloadImage()) != 0) return "";
  ::fcntl(file.Get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW);
  return PathForOthers(file.Release());
}

/// Adds what makes a rank's programs write each line at once to `stdout_fd`, and start no pager.
/// The library that it preloads stays available for as long as the calling process lives.
void AddStdoutVariables(int stdout_fd, Environment& environment) {
  if (::isatty(stdout_fd) != 0) {
    // The user's own are meant for a screen that one program has to itself.
    for (const char* name : {"PAGER", "GIT_PAGER", "MANPAGER"}) environment[name] = "cat";
  } else {
    environment.try_emplace("PYTHONUNBUFFERED", "1");
  }

  static const std::string library = PublishPreloadLibrary();
  struct stat status{};
  if (library.empty() || ::fstat(stdout_fd, &status) != 0) return;
  environment[kStdoutVariable] = fmt::format("{}:{}", status.st_dev, status.st_ino);
  const auto theirs = Lookup(environment, "LD_PRELOAD");
  environment["LD_PRELOAD"] = theirs ? *theirs + ':' + library : library;
  // AddressSanitizer would refuse to start after a preloaded library, for fear of its malloc.
  const auto options = Lookup(environment, "ASAN_OPTIONS");
  environment["ASAN_OPTIONS"] = "verify_asan_link_order=0" + (options ? ':' + *options : "");
}

}  // namespace

Environment VariablesOf(const internal::SpawnRanks& common, const internal::RankToSpawn& rank) {
  Environment variables;
  Apply(common.variables(), variables);
  Apply(rank.variables(), variables);
  return variables;
}

SpawnedRank SpawnRank(const internal::SpawnRanks& common, const internal::RankToSpawn& rank) {
  std::optional<Pipe> out = rank.use_pty() ? OpenRawPty(common.terminal_columns()) : std::nullopt;
  if (!out) out = MakePipe();
  Pipe err = MakePipe();
  std::optional<Pipe> in;
  if (rank.input() == internal::RankToSpawn::KEYBOARD) in = OpenKeyboard();
  if (rank.input() == internal::RankToSpawn::PIPE) in = MakePipe();
  if (!in) in = Pipe{.read = OpenDevNull()};

  const auto cpus = BitMask(rank.cpus());
  const auto memory_nodes = BitMask(rank.memory_nodes());
  SpawnOptions options{
      .executable = rank.executable(),
      .argv = {rank.argv().begin(), rank.argv().end()},
      .stdin_fd = in->read.Get(),
      .stdout_fd = out->write.Get(),
      .stderr_fd = err.write.Get(),
      // bash would take the keyboard as its terminal, and its exit would hang up its background
      // jobs.
      .leads_session = rank.input() != internal::RankToSpawn::KEYBOARD,
      .parent_death_signal = SIGKILL,
      // Boost.Process cannot bind a child to CPUs or memory, and after exec it would be too late.
      .before_exec = [&] {
        const std::string& folder = common.working_directory();
        if (!folder.empty() && ::chdir(folder.c_str()) != 0) return errno;
        if (!cpus.empty() &&
            ::syscall(SYS_sched_setaffinity, 0, cpus.size() * sizeof(long), cpus.data()) != 0) {
          return errno;
        }
        // Containers often forbid this, and first touch then keeps most memory local anyway.
        if (!memory_nodes.empty()) {
          ::syscall(SYS_set_mempolicy, MPOL_BIND, memory_nodes.data(),
                    (memory_nodes.size() * ULONG_WIDTH) + 1);
        }
        return 0;
      }};
  options.environment = VariablesOf(common, rank);
  AddStdoutVariables(out->write.Get(), options.environment);

  SpawnedRank spawned{.pid = Spawn(options)};
  spawned.streams.push_back(std::move(out->read));
  spawned.streams.push_back(std::move(err.read));
  if (in->write) spawned.streams.push_back(std::move(in->write));
  return spawned;
}

}  // namespace dslaunch
