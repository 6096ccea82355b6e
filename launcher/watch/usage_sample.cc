#include "launcher/watch/usage_sample.h"

#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <sstream>
#include <unordered_map>

#include "launcher/base/text.h"
#include "launcher/node/system_files.h"
#include "launcher/watch/proc.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

struct Process {
  char state = 0;
  pid_t parent = 0;
  pid_t session = 0;
  std::uint64_t ticks = 0;
  std::uint64_t pages = 0;
};

using Processes = std::unordered_map<pid_t, Process>;

/// "pid (name) state parent ...", where the name may hold anything.
std::optional<Process> ParseStat(const std::string& stat) {
  std::istringstream rest(stat.substr(stat.rfind(')') + 1));
  const std::vector<std::string> words(std::istream_iterator<std::string>(rest), {});
  constexpr std::size_t kFirstField = 3;  // As proc(5) numbers them.
  constexpr std::size_t kResidentField = 24;
  if (words.size() <= kResidentField - kFirstField) return std::nullopt;
  const auto field = [&](std::size_t number) {
    return ParseNumber<std::uint64_t>(words[number - kFirstField]).value_or(0);
  };
  return Process{.state = words.front().front(),
                 .parent = static_cast<pid_t>(field(4)),
                 .session = static_cast<pid_t>(field(6)),
                 .ticks = field(14) + field(15) + field(16) + field(17),
                 .pages = field(kResidentField)};
}

Processes ListProcesses(const fs::path& proc) {
  Processes processes;
  for (const pid_t pid : watch::ListIds(proc)) {
    if (const auto process = ParseStat(ReadSystemFile(proc / std::to_string(pid) / "stat"))) {
      processes.emplace(pid, *process);
    }
  }
  return processes;
}

std::optional<Rank> OwnerOf(pid_t pid, const Processes& processes,
                            const std::unordered_map<pid_t, Rank>& leaders) {
  // Bounded, because pids that were reused during the listing could form a loop.
  for (std::size_t depth = 0; depth < processes.size(); ++depth) {
    const auto process = processes.find(pid);
    if (process == processes.end()) break;
    const auto leader = leaders.find(process->second.session);
    if (leader != leaders.end()) return leader->second;
    pid = process->second.parent;
  }
  return std::nullopt;
}

void AddGpus(const UsageSample::Tree& tree, std::span<const GpuProcess> gpus,
             v1::RankUsage& usage) {
  const GpuProcess* largest = nullptr;
  for (const GpuProcess& gpu : gpus) {
    if (std::ranges::count(tree.pids, gpu.pid) == 0) continue;
    if (gpu.memory_bytes) usage.set_gpu_memory_bytes(usage.gpu_memory_bytes() + *gpu.memory_bytes);
    if (largest == nullptr || gpu.memory_bytes > largest->memory_bytes) largest = &gpu;
  }
  if (largest != nullptr && largest->gpu_percent) usage.set_gpu_percent(*largest->gpu_percent);
}

}  // namespace

UsageSample SampleUsage(std::span<const WatchedRank> ranks, const fs::path& proc) {
  const auto ticks_per_second = static_cast<double>(::sysconf(_SC_CLK_TCK));
  const auto page_bytes = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const Processes processes = ListProcesses(proc);
  std::unordered_map<pid_t, Rank> leaders;
  for (const WatchedRank& rank : ranks) {
    if (processes.contains(rank.pid)) leaders.emplace(rank.pid, rank.rank);
  }
  UsageSample sample{.taken_at = Clock::now()};
  for (const auto& [pid, process] : processes) {
    const auto rank = OwnerOf(pid, processes, leaders);
    if (!rank) continue;
    UsageSample::Tree& tree = sample.trees[*rank];
    tree.pids.push_back(pid);
    tree.cpu_seconds += static_cast<double>(process.ticks) / ticks_per_second;
    tree.memory_bytes += process.pages * page_bytes;
    tree.is_stopped |= process.state == 'T';
  }
  return sample;
}

std::vector<v1::RankUsage> UsageBetween(const UsageSample& before, const UsageSample& after,
                                        std::span<const GpuProcess> gpus) {
  const std::chrono::duration<double> elapsed = after.taken_at - before.taken_at;
  std::vector<v1::RankUsage> usages;
  for (const auto& [rank, tree] : after.trees) {
    v1::RankUsage& usage = usages.emplace_back();
    usage.set_rank(rank);
    usage.set_memory_bytes(tree.memory_bytes);
    usage.set_is_stopped(tree.is_stopped);
    if (const auto earlier = before.trees.find(rank); earlier != before.trees.end()) {
      // An orphan that exits takes its time out of the sum.
      const double used = std::max(0.0, tree.cpu_seconds - earlier->second.cpu_seconds);
      usage.set_cpu_cores(used / elapsed.count());
    }
    AddGpus(tree, gpus, usage);
  }
  return usages;
}

}  // namespace dslaunch
