#include "launcher/node/inspect/gpu_census.h"

#include <pwd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "launcher/base/proc.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/system.h"
#include "launcher/base/system_files.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/visible_gpus.h"
#include "launcher/node/devices/gpus.h"
#include "launcher/node/inspect/kernel_log.h"

namespace dslaunch {
namespace {

constexpr int kMostHoldersNamed = 8;

std::string UserOf(pid_t pid) {
  const std::string status = ReadProc(pid, "status");
  const std::string_view ids = ValueAfter(status, "Uid:");
  const std::string_view real = ids.substr(0, ids.find('\t'));
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  if (const auto uid = ParseNumber<uid_t>(real)) {
    ::getpwuid_r(*uid, &entry, buffer.data(), buffer.size(), &found);
  }
  return found == nullptr ? std::string(real) : std::string(found->pw_name);
}

std::optional<Rank> RankAbove(pid_t pid, std::span<const WatchedRank> ranks) {
  for (auto process = ReadStat(pid); process; process = ReadStat(process->parent)) {
    for (const WatchedRank& rank : ranks) {
      if (rank.pid == process->pid || rank.pid == process->group) return rank.rank;
    }
  }
  return std::nullopt;
}

/// In a container the driver may give the host's pids, which can be those of other processes here.
bool IsSameProcessHere(pid_t pid) {
  return HasHostPids() || std::ranges::any_of(ReadMappings(pid), [](const Mapping& mapping) {
           return mapping.FileName().starts_with("libcuda.so");
         });
}

v1::NodeFacts::GpuHolder IdentifyHolder(const GpuProcess& process,
                                        std::span<const WatchedRank> ranks) {
  v1::NodeFacts::GpuHolder holder;
  holder.set_pid(process.pid);
  holder.set_memory_bytes(process.memory_bytes.value_or(0));
  const std::optional<ProcessStat> stat = ReadStat(process.pid);
  if (!stat || !IsSameProcessHere(process.pid)) return holder;
  holder.set_name(stat->name);
  holder.set_user(UserOf(process.pid));
  if (const auto rank = RankAbove(process.pid, ranks)) holder.set_rank(*rank);
  return holder;
}

void AddHolders(const GpuCensus& census, const Gpu& gpu, Rank rank, v1::NodeFacts::Gpu& facts) {
  const auto holders = census.holders.find(gpu.uuid);
  if (holders == census.holders.end()) return;
  for (const v1::NodeFacts::GpuHolder& holder : holders->second) {
    if (facts.holders_size() == kMostHoldersNamed) return;
    if (!holder.has_rank() || holder.rank() != rank) *facts.add_holders() = holder;
  }
}

}  // namespace

GpuCensus TakeGpuCensus(const std::vector<Gpu>& known, std::span<const WatchedRank> ranks) {
  GpuSurvey survey = SurveyGpus();
  GpuCensus census{.gpus = known.empty() ? survey.gpus : known,
                   .driver_version = std::move(survey.driver_version)};
  for (std::size_t index = 0; index < known.size(); ++index) {
    if (!known[index].failure.empty()) census.failed_before.insert(index);
  }
  if (survey.gpus.size() == census.gpus.size()) {
    for (std::size_t index = 0; index < census.gpus.size(); ++index) {
      census.gpus[index].failure = survey.gpus[index].failure;
    }
  }
  // NVML says nothing once it has been upgraded past the kernel's module.
  if (census.driver_version.empty()) {
    census.driver_version = ReadSystemFile("/sys/module/nvidia/version");
  }
  std::vector<GpuProcess> processes = ListGpuProcesses();
  std::ranges::stable_sort(processes, std::ranges::greater(), &GpuProcess::memory_bytes);
  for (const GpuProcess& process : processes) {
    census.holders[process.gpu_uuid].push_back(IdentifyHolder(process, ranks));
  }
  return census;
}

void AddGpuFacts(const GpuCensus& census, std::span<const LoggedXid> xids, Rank rank,
                 const Environment& environment, v1::NodeFacts& facts) {
  facts.set_driver_version(census.driver_version);
  const VisibleGpus visible(census.gpus, environment);
  if (visible.Inherited() && visible.Inherited()->empty()) return;
  facts.set_gpus_are_in_cuda_order(!visible.IsMixed() ||
                                   Lookup(environment, "CUDA_DEVICE_ORDER") == "PCI_BUS_ID");
  std::map<std::string, std::uint32_t> index_at;
  bool knows_all = !census.gpus.empty();
  for (const std::string& name : visible.Given()) {
    const std::optional<std::size_t> index = visible.Find(name);
    knows_all = knows_all && index && !census.gpus[*index].pci_address.empty();
    if (!index) continue;
    const Gpu& gpu = census.gpus[*index];
    v1::NodeFacts::Gpu& entry = *facts.add_gpus();
    entry.set_index(static_cast<std::uint32_t>(*index));
    entry.set_failure(gpu.failure);
    entry.set_had_failed_before(census.failed_before.contains(*index));
    AddHolders(census, gpu, rank, entry);
    index_at.emplace(gpu.pci_address, entry.index());
  }
  for (const auto& [xid, when] : xids) {
    const auto own = index_at.find(xid.pci_address);
    const bool is_placed =
        knows_all || std::ranges::count(census.gpus, xid.pci_address, &Gpu::pci_address) > 0;
    if (own == index_at.end() && is_placed) continue;
    v1::NodeFacts::Xid& entry = *facts.add_xids();
    entry.set_code(xid.code);
    entry.set_pci_address(xid.pci_address);
    if (own != index_at.end()) entry.set_gpu(own->second);
    entry.set_text(xid.text);
    entry.set_age_seconds(std::chrono::duration<double>(Clock::now() - when).count());
  }
}

}  // namespace dslaunch
