#include "launcher/node/keeper/standbys.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string_view>
#include <system_error>
#include <utility>

#include "launcher/base/proc.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

/// Ranks that never leave a core idle would keep their standbys from getting ready.
constexpr Duration kLongestIdling = std::chrono::seconds(15);

/// The loader and some libraries read the environment in ways that a standby cannot see. So only
/// variables that begin like this may change, and only if it has not seen them read.
constexpr auto kChangeablePrefixes = std::to_array<std::string_view>(
    {"RANK", "WORLD_SIZE", "MASTER_", "CROSS_", "GROUP_", "ROLE_", "TORCHELASTIC_", "DSLAUNCH_",
     "GLOO_SOCKET_IFNAME", "TORCH_FR_BUFFER_SIZE"});

void RestorePriority(pid_t pid) {
  if (::sched_getscheduler(0) != SCHED_OTHER) return;
  const sched_param none{};
  for (const pid_t thread : ListIds(fmt::format("/proc/{}/task", pid))) {
    ::sched_setscheduler(thread, SCHED_OTHER, &none);
  }
}

/// Even dying takes time on a core.
void KillStandby(pid_t pid) {
  ::kill(-pid, SIGKILL);
  RestorePriority(pid);
}

/// What a process cannot change once it runs.
std::string_view FindFixedDifference(const internal::RankToSpawn& had,
                                     const internal::RankToSpawn& wanted) {
  using std::ranges::equal;
  if (had.executable() != wanted.executable() || !equal(had.argv(), wanted.argv())) {
    return "arguments";
  }
  if (!equal(had.cpus(), wanted.cpus()) || !equal(had.memory_nodes(), wanted.memory_nodes())) {
    return "cores";
  }
  const bool can_close_input = had.input() == internal::RankToSpawn::PIPE &&
                               wanted.input() == internal::RankToSpawn::NOTHING;
  if (had.input() != wanted.input() && !can_close_input) return "input";
  return had.use_pty() == wanted.use_pty() ? "" : "output";
}

}  // namespace

void Standbys::Replace(const internal::SpawnRanks& order) {
  DropAll();
  if (order.ranks().empty()) return;
  folder_ = order.promotion_folder();
  for (const internal::RankToSpawn& rank : order.ranks()) {
    Standby& standby = waiting_[rank.rank()];
    standby.order = rank;
    standby.variables = VariablesOf(order, rank);
    standby.terminal_columns = order.terminal_columns();
    // Our hook goes on to the real command. A Python that lacks it must not run the script.
    internal::RankToSpawn probe = rank;
    probe.clear_argv();
    for (const char* word : {rank.executable().c_str(), "-c", "pass"}) probe.add_argv(word);
    probe.mutable_argv()->MergeFrom(rank.argv());
    try {
      standby.process = SpawnRank(order, probe);
      pids_.insert(standby.process.pid);
    } catch (const std::system_error& error) {
      standby.end = fmt::format("did not start ({})", error.what());
    }
  }
  end_of_idling_.StartAfter(kLongestIdling,
                            [this] { std::ranges::for_each(pids_, RestorePriority); });
}

Standbys::Promotion Standbys::Promote(std::uint32_t position, const internal::SpawnRanks& common,
                                      const internal::RankToSpawn& rank) {
  auto entry = waiting_.extract(position);
  if (!entry) return {};
  Standby& standby = entry.mapped();
  if (!standby.end.empty()) return {.cold_reason = "the standby " + standby.end};
  const pid_t pid = standby.process.pid;
  RestorePriority(pid);
  if (std::string reason = SendPromotion(standby, common, rank); !reason.empty()) {
    KillStandby(pid);
    return {.cold_reason = std::move(reason)};
  }
  ::kill(pid, SIGCONT);
  pids_.erase(pid);
  if (rank.input() == internal::RankToSpawn::NOTHING) standby.process.streams.resize(2);
  return {.rank = std::move(standby.process)};
}

void Standbys::OnReaped(pid_t pid, int status) {
  if (pids_.erase(pid) == 0) return;
  ::unlink(PipeOf(pid).c_str());
  for (auto& [position, standby] : waiting_) {
    if (standby.process.pid != pid) continue;
    standby.end = DescribeWaitStatus(status);
    standby.process = {};
  }
}

bool Standbys::AreOnlyChildren() const {
  return !pids_.empty() && std::ranges::all_of(ListChildren(::getpid()), [this](pid_t child) {
    return pids_.contains(child);
  });
}

std::string Standbys::SendPromotion(const Standby& standby, const internal::SpawnRanks& common,
                                    const internal::RankToSpawn& rank) {
  if (const std::string_view what = FindFixedDifference(standby.order, rank); !what.empty()) {
    return fmt::format("the standby had other {}", what);
  }
  if (rank.use_pty() && standby.terminal_columns != common.terminal_columns()) {
    return "the terminal's width has changed";
  }
  const Environment variables = VariablesOf(common, rank);
  for (const auto& [name, value] : standby.variables) {
    if (!variables.contains(name)) return name + " is no longer set";
  }
  std::string message = rank.input() == internal::RankToSpawn::NOTHING ? "none" : "input";
  message += '\0';
  for (const auto& [name, value] : variables) {
    const auto had = standby.variables.find(name);
    if (had != standby.variables.end() && had->second == value) continue;
    const std::string_view changed = name;
    if (std::ranges::none_of(kChangeablePrefixes, [&](std::string_view prefix) {
          return changed.starts_with(prefix);
        })) {
      return name + " has changed";
    }
    message.append(name).append("=").append(value) += '\0';
  }
  message += '\0';
  UniqueFd& pipe = sent_[standby.order.rank()];
  pipe.Reset(::open(PipeOf(standby.process.pid).c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  const bool is_sent =
      pipe && ::write(pipe.Get(), message.data(), message.size()) == std::ssize(message);
  return is_sent ? "" : "the standby had only just started";
}

void Standbys::DropAll() {
  std::ranges::for_each(pids_, KillStandby);
  waiting_.clear();
}

std::filesystem::path Standbys::PipeOf(pid_t pid) const {
  return folder_ / fmt::format("promotion-{}", pid);
}

}  // namespace dslaunch
