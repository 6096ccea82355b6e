#include "launcher/node/devices/binding.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

using Cores = std::vector<Core>;
using NumaNode = std::optional<std::uint32_t>;

CpuShare ShareOf(std::span<const Core> cores, std::size_t sharers = 1) {
  CpuShare share{.threads =
                     static_cast<std::uint32_t>(std::max<std::size_t>(cores.size() / sharers, 1))};
  for (const Core& core : cores) {
    share.cpus.insert(share.cpus.end(), core.cpus.begin(), core.cpus.end());
  }
  std::ranges::sort(share.cpus);
  return share;
}

Cores OnePerThread(const Cores& cores) {
  Cores threads;
  for (const Core& core : cores) {
    for (const std::uint32_t cpu : core.cpus) threads.emplace_back(core).cpus = {cpu};
  }
  return threads;
}

/// The first shares take the remainder, one each, as in torchrun.
CpuShare ExclusiveShare(const Cores& cores, std::size_t position, std::size_t sharers) {
  if (cores.size() < sharers) {
    throw UsageError(fmt::format(
        "--numa-binding exclusive cannot make {2} shares from {0} on NUMA node {1}; "
        "use --numa-binding node",
        Count(cores.size(), "allowed core"), cores.front().numa_node.value_or(0), sharers));
  }
  const std::size_t size = cores.size() / sharers;
  const std::size_t extra = cores.size() % sharers;
  return ShareOf(std::span(cores).subspan((position * size) + std::min(position, extra),
                                          size + (position < extra ? 1 : 0)));
}

/// The caches with the most allowed cores go first, and are shared only when there are too few.
CpuShare CacheShare(const Cores& cores, std::size_t position, std::size_t sharers) {
  std::vector<Cores> caches;
  for (const Core& core : cores) {
    if (caches.empty() || caches.back().front().cache != core.cache) caches.emplace_back();
    caches.back().push_back(core);
  }
  std::ranges::stable_sort(caches, std::greater{}, &Cores::size);
  return ShareOf(caches[position % caches.size()], (sharers + caches.size() - 1) / caches.size());
}

CpuShare SocketShare(const CpuLayout& layout, const Cores& home, std::size_t sharers) {
  Cores cores = layout.cores;
  std::erase_if(cores, [&](const Core& core) { return core.socket != home.front().socket; });
  CpuShare share = ShareOf(cores);
  share.threads = ShareOf(home, sharers).threads;
  return share;
}

}  // namespace

std::vector<CpuShare> EqualShares(const CpuLayout& layout, std::uint32_t ranks) {
  const Cores cores = layout.cores.size() < ranks ? OnePerThread(layout.cores) : layout.cores;
  if (cores.size() < ranks) {
    throw UsageError(
        fmt::format("--bind_cores_to_rank needs a CPU for each of {}, but may use only {}; run "
                    "fewer ranks, or do not bind",
                    Count(ranks, "rank"), cores.size()));
  }
  const std::size_t size = cores.size() / ranks;
  std::vector<CpuShare> shares;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const auto mine = std::span(cores).subspan(rank * size, size);
    CpuShare& share = shares.emplace_back(ShareOf(mine));
    const NumaNode node = mine.front().numa_node;
    if (layout.numa_nodes > 1 && node &&
        std::ranges::all_of(mine, [&](const Core& core) { return core.numa_node == node; })) {
      share.memory_nodes = {*node};
    }
  }
  return shares;
}

std::vector<CpuShare> NumaShares(const CpuLayout& layout, v1::CpuBinding::Rule rule,
                                 const std::vector<NumaNode>& homes) {
  std::map<NumaNode, Cores> cores_of;
  for (const Core& core : layout.cores) cores_of[core.numa_node].push_back(core);

  std::map<NumaNode, std::vector<std::size_t>> residents_of;
  for (std::size_t i = 0; i < homes.size(); ++i) {
    const auto spread = static_cast<std::ptrdiff_t>(i * cores_of.size() / homes.size());
    const bool is_usable = homes[i] && cores_of.contains(homes[i]);
    residents_of[is_usable ? homes[i] : std::next(cores_of.begin(), spread)->first].push_back(i);
  }

  std::vector<CpuShare> shares(homes.size());
  for (const auto& [node, residents] : residents_of) {
    const Cores& cores = cores_of.at(node);
    for (std::size_t position = 0; position < residents.size(); ++position) {
      CpuShare& share = shares[residents[position]];
      switch (rule) {
        case v1::CpuBinding::SOCKET:
          share = SocketShare(layout, cores, residents.size());
          break;
        case v1::CpuBinding::EXCLUSIVE:
          share = ExclusiveShare(cores, position, residents.size());
          break;
        case v1::CpuBinding::CORE_COMPLEX:
          share = CacheShare(cores, position, residents.size());
          break;
        default:
          share = ShareOf(cores, residents.size());
      }
    }
  }
  return shares;
}

}  // namespace dslaunch
