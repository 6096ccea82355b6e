#include "launcher/command/flags/slurm_allocation.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "launcher/base/errors.h"
#include "launcher/base/program_output.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/flags/values.h"
#include "launcher/model/placement/lists.h"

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

/// `suffix` is that of a component's variables, or empty.
std::vector<std::uint32_t> FindTaskCounts(const Environment& environment, bool is_task,
                                          std::size_t node_count, const std::string& suffix = "") {
  // If no tasks were asked for, SLURM_TASKS_PER_NODE only counts CPUs.
  const bool asked = is_task || Lookup(environment, "SLURM_NTASKS" + suffix) ||
                     Lookup(environment, "SLURM_NTASKS_PER_NODE" + suffix);
  const std::string name = is_task ? "SLURM_STEP_TASKS_PER_NODE" : "SLURM_TASKS_PER_NODE" + suffix;
  const auto text = Lookup(environment, name);
  if (!asked || !text) return {};
  std::vector<std::uint32_t> counts = ExpandCounts(*text, name);
  if (counts.size() != node_count) {
    RejectVariable(name, *text, "a count for each of " + Count(node_count, "node"));
  }
  return counts;
}

/// One component, as its variables describe it.
struct HetGroup {
  std::string suffix;
  std::uint64_t job = 0;
  std::vector<std::string> nodes;
};

/// Empty unless `job` is heterogeneous.
std::vector<HetGroup> FindHetGroups(const Environment& environment, std::uint64_t job) {
  std::vector<HetGroup> groups;
  for (std::uint32_t number = 0;; ++number) {
    // An srun that makes the allocation itself sets only the older names.
    const bool is_old = !Lookup(environment, fmt::format("SLURM_JOB_ID_HET_GROUP_{}", number));
    const std::string suffix = fmt::format("_{}_GROUP_{}", is_old ? "PACK" : "HET", number);
    const auto id = LookupNumber<std::uint64_t>(environment, "SLURM_JOB_ID" + suffix);
    if (!id) break;
    const std::string name = "SLURM_JOB_NODELIST" + suffix;
    groups.push_back({suffix, *id, ExpandNodeList(Lookup(environment, name).value_or(""), name)});
  }
  // A job that was submitted from a heterogeneous one inherits its variables.
  if (std::ranges::find(groups, job, &HetGroup::job) == groups.end()) groups.clear();
  return groups;
}

/// Fills in the components and, unless a step has already settled them, the nodes.
void AddComponents(const Environment& environment, const std::vector<HetGroup>& groups,
                   Allocation& allocation) {
  for (std::uint32_t number = 0; number < groups.size(); ++number) {
    const auto& [suffix, job, nodes] = groups[number];
    SlurmComponent component{number, job, {nodes.begin(), nodes.end()}};
    if (allocation.task) {
      // A step may keep to other components, as after `srun --het-group=1`.
      const auto is_in = [&](const std::string& node) { return component.nodes.contains(node); };
      if (std::ranges::none_of(allocation.nodes, is_in)) continue;
    } else {
      std::ranges::copy(FindTaskCounts(environment, false, nodes.size(), suffix),
                        std::back_inserter(allocation.task_counts));
      std::ranges::copy(nodes, std::back_inserter(allocation.nodes));
      allocation.task_counts.resize(allocation.nodes.size(), 1);
    }
    allocation.components.push_back(std::move(component));
  }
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

/// The trimmed lines about one job. The id of an array's last job, or of a heterogeneous job's
/// first, also selects all of the others.
std::vector<std::string_view> LinesOf(std::uint64_t job, std::string_view details) {
  std::vector<std::string_view> lines;
  bool is_ours = false;
  for (const std::string_view line : Split(details, '\n')) {
    if (line.starts_with("JobId=")) is_ours = line.starts_with(fmt::format("JobId={} ", job));
    if (is_ours) lines.push_back(Trim(line));
  }
  return lines;
}

}  // namespace

std::optional<Allocation> FindAllocation(const Environment& environment) {
  if (environment.contains("DSLAUNCH_SOCKET")) return std::nullopt;
  Allocation allocation{.task = FindTask(environment)};
  const char* list_name = allocation.task ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST";
  const auto list = Lookup(environment, list_name);
  const auto job = LookupNumber<std::uint64_t>(environment, "SLURM_JOB_ID");
  if (!job) return std::nullopt;
  const std::vector<HetGroup> groups = FindHetGroups(environment, *job);
  if (!list && groups.empty()) return std::nullopt;

  allocation.job = *job;
  // Outside a step, the plain variables describe only a heterogeneous job's first component.
  if (allocation.task || groups.empty()) {
    allocation.nodes = ExpandNodeList(*list, list_name);
    allocation.task_counts =
        FindTaskCounts(environment, allocation.task.has_value(), allocation.nodes.size());
  }
  if (allocation.task && allocation.task->node >= allocation.nodes.size()) {
    RejectVariable("SLURM_NODEID", std::to_string(allocation.task->node),
                   fmt::format("below {}", allocation.nodes.size()));
  }
  AddComponents(environment, groups, allocation);
  if (allocation.components.empty()) {
    allocation.components = {
        {.job = *job, .nodes = {allocation.nodes.begin(), allocation.nodes.end()}}};
  }
  allocation.this_node = Lookup(environment, "SLURMD_NODENAME").value_or("");
  allocation.gpus_on_this_node = LookupNumber(environment, "SLURM_GPUS_ON_NODE").value_or(0);
  allocation.visible_gpus = CountVisibleGpus(environment, allocation.gpus_on_this_node);
  return allocation;
}

JobResources QueryResources(const Allocation& allocation, const Environment& environment) {
  JobResources resources;
  for (const SlurmComponent& component : allocation.components) {
    const std::string details =
        OutputOf({"scontrol", "--details", "show", "job", std::to_string(component.job)},
                 environment)
            .value_or("");
    resources.gpus.merge(ParseAllocatedGpus(component.job, details));
    resources.other_gres[component.job] = ParseOtherGres(component.job, details);
  }
  return resources;
}

std::string ParseOtherGres(std::uint64_t job, std::string_view details) {
  constexpr std::string_view kPerNode = "TresPerNode=";
  std::string others;
  for (const std::string_view line : LinesOf(job, details)) {
    if (!line.starts_with(kPerNode)) continue;
    for (std::string& piece : SplitList(line.substr(kPerNode.size()))) {
      // "gres:nic:1" in Slurm 22.05, and later "gres/nic:1" or "gres/nic=1".
      if (!piece.starts_with("gres:") && !piece.starts_with("gres/")) continue;
      piece.erase(0, piece.find_first_of(":/") + 1);
      std::ranges::replace(piece, '=', ':');
      if (piece.substr(0, piece.find(':')) != "gpu") others += (others.empty() ? "" : ",") + piece;
    }
  }
  return others;
}

GpusByNode ParseAllocatedGpus(std::uint64_t job, std::string_view details) {
  constexpr std::string_view kNodes = "Nodes=";
  constexpr std::string_view kResources = " GRES=";
  GpusByNode gpus;
  for (const std::string_view line : LinesOf(job, details)) {
    const std::size_t resources = line.find(kResources);
    if (!line.starts_with(kNodes) || resources == std::string_view::npos) continue;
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
