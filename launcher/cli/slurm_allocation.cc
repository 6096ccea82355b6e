#include "launcher/cli/slurm_allocation.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <sstream>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/cli/values.h"
#include "launcher/placement/lists.h"

namespace dslaunch {
namespace {

// Slurm numbers its batch, extern and interactive steps from here. They are not srun's tasks.
constexpr std::uint32_t kFirstSpecialStep = 0xfffffff0;

[[noreturn]] void RejectVariable(std::string_view name, std::string_view value,
                                 std::string_view expected) {
  throw UsageError(fmt::format("{} must be {}, got {}; --standalone ignores Slurm", name, expected,
                               Quoted(value)));
}

template <typename Number = std::uint32_t>
std::optional<Number> LookupNumber(const Environment& environment, std::string_view name) {
  const auto text = Lookup(environment, name);
  if (!text) return std::nullopt;
  const auto number = ParseNumber<Number>(*text);
  if (!number) RejectVariable(name, *text, "a number");
  return number;
}

std::optional<SlurmTask> FindTask(const Environment& environment) {
  // sbatch sets SLURM_PROCID too.
  const auto step = LookupNumber(environment, "SLURM_STEP_ID");
  if (!step || *step >= kFirstSpecialStep || !Lookup(environment, "SLURM_STEP_NODELIST")) {
    return std::nullopt;
  }
  return SlurmTask{.step = *step,
                   .number = LookupNumber(environment, "SLURM_PROCID").value_or(0),
                   .node = LookupNumber(environment, "SLURM_NODEID").value_or(0),
                   .number_on_node = LookupNumber(environment, "SLURM_LOCALID").value_or(0)};
}

std::vector<std::uint32_t> FindTaskCounts(const Environment& environment,
                                          const Allocation& allocation) {
  // If no tasks were asked for, SLURM_TASKS_PER_NODE only counts CPUs.
  const bool asked = allocation.task || Lookup(environment, "SLURM_NTASKS") ||
                     Lookup(environment, "SLURM_NTASKS_PER_NODE");
  const char* name = allocation.task ? "SLURM_STEP_TASKS_PER_NODE" : "SLURM_TASKS_PER_NODE";
  const auto text = Lookup(environment, name);
  if (!asked || !text) return {};
  std::vector<std::uint32_t> counts = ExpandCounts(*text, name);
  if (counts.size() != allocation.nodes.size()) {
    RejectVariable(name, *text, "a count for each of " + Count(allocation.nodes.size(), "node"));
  }
  return counts;
}

std::uint32_t CountVisibleGpus(const Environment& environment, std::uint32_t allocated) {
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
    const auto found = environment.find(name);
    if (found == environment.end()) continue;
    const std::string& list = found->second;
    if (list.empty() || list.starts_with('-')) return 0;
    return std::min(allocated, static_cast<std::uint32_t>(std::ranges::count(list, ',')) + 1);
  }
  return allocated;
}

/// "gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3),nic:1" holds 3.
std::uint32_t CountGpus(std::string_view resources) {
  std::uint32_t total = 0;
  for (const std::string& piece : SplitList(resources)) {
    if (!piece.starts_with("gpu:")) continue;
    const std::string_view name = std::string_view(piece).substr(0, piece.find('('));
    total += ParseNumber<std::uint32_t>(name.substr(name.rfind(':') + 1)).value_or(0);
  }
  return total;
}

std::string CaptureOutput(SpawnOptions options) {
  Pipe pipe = MakePipe();
  const UniqueFd null = OpenDevNull();
  options.stdin_fd = options.stderr_fd = null.Get();
  options.stdout_fd = pipe.write.Get();
  const pid_t child = Spawn(options);
  pipe.write.Reset();
  std::string output;
  std::array<char, 4096> block{};
  for (ssize_t size = 0; (size = ::read(pipe.read.Get(), block.data(), block.size())) > 0;) {
    output.append(block.data(), static_cast<std::size_t>(size));
  }
  ::waitpid(child, nullptr, 0);
  return output;
}

}  // namespace

std::optional<Allocation> FindAllocation(const Environment& environment) {
  if (environment.contains("DSLAUNCH_SOCKET")) return std::nullopt;
  Allocation allocation{.task = FindTask(environment)};
  const char* list_name = allocation.task ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST";
  const auto list = Lookup(environment, list_name);
  const auto job = LookupNumber<std::uint64_t>(environment, "SLURM_JOB_ID");
  if (!job || !list) return std::nullopt;

  allocation.job = *job;
  allocation.nodes = ExpandNodeList(*list, list_name);
  if (allocation.task && allocation.task->node >= allocation.nodes.size()) {
    RejectVariable("SLURM_NODEID", std::to_string(allocation.task->node),
                   fmt::format("below {}", allocation.nodes.size()));
  }
  allocation.task_counts = FindTaskCounts(environment, allocation);
  allocation.this_node = Lookup(environment, "SLURMD_NODENAME").value_or("");
  allocation.gpus_on_this_node = LookupNumber(environment, "SLURM_GPUS_ON_NODE").value_or(0);
  allocation.visible_gpus = CountVisibleGpus(environment, allocation.gpus_on_this_node);
  return allocation;
}

GpusByNode QueryAllocatedGpus(std::uint64_t job, const Environment& environment) {
  const auto scontrol = FindOnPath("scontrol", Lookup(environment, "PATH").value_or(""));
  if (!scontrol) return {};
  return ParseAllocatedGpus(
      job, CaptureOutput({.executable = *scontrol,
                          .argv = {"scontrol", "--details", "show", "job", std::to_string(job)},
                          .environment = environment,
                          .parent_death_signal = SIGKILL}));
}

GpusByNode ParseAllocatedGpus(std::uint64_t job, std::string_view details) {
  constexpr std::string_view kNodes = "Nodes=";
  constexpr std::string_view kResources = " GRES=";
  GpusByNode gpus;
  bool is_ours = false;  // The id of an array's last job also selects all of the others.
  std::istringstream lines{std::string(details)};
  for (std::string text; std::getline(lines, text);) {
    if (text.starts_with("JobId=")) is_ours = text.starts_with(fmt::format("JobId={} ", job));
    const std::string_view line = Trim(text);
    const std::size_t resources = line.find(kResources);
    if (!is_ours || !line.starts_with(kNodes) || resources == std::string_view::npos) continue;
    const std::string_view nodes = line.substr(kNodes.size(), line.find(' ') - kNodes.size());
    const std::uint32_t count = CountGpus(line.substr(resources + kResources.size()));
    try {
      for (std::string& node : ExpandNodeList(nodes, "scontrol")) gpus[std::move(node)] = count;
    } catch (const UsageError&) {
      continue;  // A job's comment may hold any text.
    }
  }
  return gpus;
}

}  // namespace dslaunch
