#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/types.h"

namespace dslaunch {

/// This process's place in a job step that srun started.
struct SlurmTask {
  std::uint32_t step = 0;
  std::uint32_t number = 0;
  std::uint32_t node = 0;  ///< An index into Allocation::nodes.
  std::uint32_t number_on_node = 0;
};

/// A heterogeneous job has several components, each a job of its own to Slurm. Others have one.
struct SlurmComponent {
  std::optional<std::uint32_t> het_group;
  std::uint64_t job = 0;
  std::set<std::string, std::less<>> nodes;
};

/// What Slurm gave this process: its step's nodes if it is a task, else its job's.
struct Allocation {
  std::uint64_t job = 0;
  std::vector<std::string> nodes;
  std::vector<std::uint32_t> task_counts;  ///< For each node; empty if nobody asked for tasks.
  std::optional<SlurmTask> task;
  std::vector<SlurmComponent> components;

  std::string this_node;  ///< Empty on a login node.
  std::uint32_t gpus_on_this_node = 0;
  std::uint32_t visible_gpus = 0;  ///< Fewer, if they are dealt out to tasks or the user hid some.
};

/// Nothing outside Slurm, or in a rank of ours, whose job already uses the allocation. Throws
/// UsageError if Slurm's variables are damaged.
[[nodiscard]] std::optional<Allocation> FindAllocation(const Environment& environment);

using GpusByNode = std::map<std::string, std::uint32_t, std::less<>>;

struct JobResources {
  GpusByNode gpus;
  /// For each component's job, its GRES other than GPUs, as --gres spells them.
  std::map<std::uint64_t, std::string> other_gres;
};

/// Asks scontrol, as no variable says it. Empty if there is no answer.
[[nodiscard]] JobResources QueryResources(const Allocation& allocation,
                                          const Environment& environment);

// These read the output of `scontrol --details show job`, skipping what they do not understand.
[[nodiscard]] GpusByNode ParseAllocatedGpus(std::uint64_t job, std::string_view details);
[[nodiscard]] std::string ParseOtherGres(std::uint64_t job, std::string_view details);

}  // namespace dslaunch
