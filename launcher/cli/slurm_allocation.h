#pragma once

#include <cstdint>
#include <map>
#include <optional>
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

/// What Slurm gave this process: its step's nodes if it is a task, else its job's.
struct Allocation {
  std::uint64_t job = 0;
  std::vector<std::string> nodes;
  std::vector<std::uint32_t> task_counts;  ///< For each node; empty if nobody asked for tasks.
  std::optional<SlurmTask> task;

  std::string this_node;  ///< Empty on a login node.
  std::uint32_t gpus_on_this_node = 0;
  std::uint32_t visible_gpus = 0;  ///< Fewer, if they are dealt out to tasks or the user hid some.
};

/// Nothing outside Slurm, or in a rank of ours, whose job already uses the allocation. Throws
/// UsageError if Slurm's variables are damaged.
[[nodiscard]] std::optional<Allocation> FindAllocation(const Environment& environment);

using GpusByNode = std::map<std::string, std::uint32_t, std::less<>>;

/// Asks scontrol, as no variable says it. Empty if there is no answer.
[[nodiscard]] GpusByNode QueryAllocatedGpus(std::uint64_t job, const Environment& environment);

/// Reads the output of `scontrol --details show job`, skipping what it does not understand.
[[nodiscard]] GpusByNode ParseAllocatedGpus(std::uint64_t job, std::string_view details);

}  // namespace dslaunch
