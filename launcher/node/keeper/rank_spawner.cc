#include "launcher/node/keeper/rank_spawner.h"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <optional>
#include <utility>

#include "launcher/base/spawn.h"
#include "launcher/node/keeper/keyboard.h"
#include "launcher/node/keeper/stdout_variables.h"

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
class BitMask {
 public:
  explicit BitMask(const google::protobuf::RepeatedField<std::uint32_t>& members) {
    for (const std::uint32_t member : members) {
      words_.resize(std::max<std::size_t>(words_.size(), (member / kWordBits) + 1));
      words_[member / kWordBits] |= 1UL << (member % kWordBits);
    }
  }

  [[nodiscard]] const unsigned long* Words() const { return words_.data(); }
  [[nodiscard]] std::size_t Bits() const { return words_.size() * kWordBits; }

 private:
  static constexpr std::size_t kWordBits = std::numeric_limits<unsigned long>::digits;
  std::vector<unsigned long> words_;
};

void Apply(const google::protobuf::RepeatedPtrField<std::string>& pairs, Environment& environment) {
  for (int i = 0; i + 1 < pairs.size(); i += 2) environment[pairs[i]] = pairs[i + 1];
}

}  // namespace

SpawnedRank SpawnRank(const internal::SpawnRanks& common, const internal::RankToSpawn& rank) {
  std::optional<Pipe> out = rank.use_pty() ? OpenRawPty(common.terminal_columns()) : std::nullopt;
  if (!out) out = MakePipe();
  Pipe err = MakePipe();
  std::optional<Pipe> in;
  if (rank.input() == internal::RankToSpawn::KEYBOARD) in = OpenKeyboard();
  if (rank.input() == internal::RankToSpawn::PIPE) in = MakePipe();
  if (!in) in = Pipe{.read = OpenDevNull()};

  const BitMask cpus(rank.cpus());
  const BitMask memory_nodes(rank.memory_nodes());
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
        if (cpus.Bits() > 0 &&
            ::syscall(SYS_sched_setaffinity, 0, cpus.Bits() / 8, cpus.Words()) != 0) {
          return errno;
        }
        // Containers often forbid this, and first touch then keeps most memory local anyway.
        if (memory_nodes.Bits() > 0) {
          ::syscall(SYS_set_mempolicy, MPOL_BIND, memory_nodes.Words(), memory_nodes.Bits() + 1);
        }
        return 0;
      }};
  Apply(common.variables(), options.environment);
  Apply(rank.variables(), options.environment);
  AddStdoutVariables(out->write.Get(), options.environment);

  SpawnedRank spawned{.pid = Spawn(options)};
  spawned.streams.push_back(std::move(out->read));
  spawned.streams.push_back(std::move(err.read));
  if (in->write) spawned.streams.push_back(std::move(in->write));
  return spawned;
}

}  // namespace dslaunch
