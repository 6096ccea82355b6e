#include "launcher/node/inspect/usage_sample.h"

#include <unistd.h>

#include <algorithm>
#include <unordered_map>

#include "launcher/base/proc.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/system_files.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

using Processes = std::unordered_map<pid_t, ProcessStat>;

Processes ListProcesses(const fs::path& proc) {
  Processes processes;
  for (const pid_t pid : ListIds(proc)) {
    const auto process = ParseStat(ReadSystemFile(proc / std::to_string(pid) / "stat"));
    if (process) processes.emplace(pid, *process);
  }
  return processes;
}

std::optional<Rank> OwnerOf(pid_t pid, const Processes& processes,
                            const std::unordered_map<pid_t, Rank>& leaders) {
  // Bounded, because pids that were reused during the listing could form a loop.
  for (std::size_t depth = 0; depth < processes.size(); ++depth) {
    const auto process = processes.find(pid);
    if (process == processes.end()) break;
    for (const pid_t leader : {process->second.session, process->second.group}) {
      if (leaders.contains(leader)) return leaders.at(leader);
    }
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
