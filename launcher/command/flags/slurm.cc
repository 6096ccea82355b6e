#include "launcher/command/flags/slurm.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/flags/launcher_flags.h"
#include "launcher/command/flags/rendezvous_flags.h"

namespace dslaunch {
namespace {

// Below Linux's ephemeral ports, and clear of torchrun's.
constexpr std::uint64_t kFirstJoinPort = 20000;
constexpr std::uint64_t kJoinPorts = 9000;

bool HasSrun(const Environment& environment) {
  return FindOnPath("srun", Lookup(environment, "PATH").value_or("")).has_value();
}

std::uint32_t TasksOn(const Allocation& allocation, std::size_t node) {
  return allocation.task_counts.empty() ? 1 : allocation.task_counts[node];
}

std::uint32_t TasksHere(const Allocation& allocation) {
  return TasksOn(allocation, allocation.task ? allocation.task->node : 0);
}

/// One task is how people ask for one launcher, so the node still counts its own GPUs.
std::optional<std::uint32_t> Slots(std::uint32_t gpus, std::uint32_t tasks) {
  if (gpus > 0) return gpus;
  return tasks > 1 ? std::optional(tasks) : std::nullopt;
}

bool GpusAreDealtOut(const Allocation& allocation) {
  return allocation.task && TasksHere(allocation) > 1 &&
         allocation.visible_gpus < allocation.gpus_on_this_node;
}

std::uint32_t GpusOf(const std::string& node, const GpusByNode& gpus) {
  const auto found = gpus.find(node);
  return found == gpus.end() ? 0 : found->second;
}

bool HasGpus(const SlurmComponent& component, const GpusByNode& gpus) {
  return std::ranges::any_of(component.nodes,
                             [&](const std::string& node) { return GpusOf(node, gpus) > 0; });
}

/// How many GPUs each of a component's nodes gets.
std::uint32_t EqualShare(Arguments& arguments, const Allocation& allocation,
                         const std::vector<std::string>& nodes, const GpusByNode& gpus) {
  const auto [each, most] = std::ranges::minmax(
      nodes | std::views::transform([&](const std::string& node) { return GpusOf(node, gpus); }));
  if (each == 0) return 0;
  const bool is_own_component =
      allocation.components.size() == 1 || std::ranges::count(nodes, allocation.this_node) > 0;
  if (allocation.task && is_own_component && allocation.gpus_on_this_node < each) {
    arguments.Notice(
        "this step has only some of the job's GPUs, and Slurm may give its ranks others of them; "
        "steps that run side by side should each name an --rdzv-endpoint");
    return allocation.gpus_on_this_node;
  }
  if (each < most) {
    arguments.Notice(fmt::format(
        "the nodes have {} to {} GPUs, and each uses {}, as Slurm gives a step equal shares; "
        "allocate with --gpus-per-node to use them all",
        each, most, each));
  }
  return each;
}

/// Left to itself, Slurm gives a step of one task a node only one task's GPUs. A step that asks for
/// GPUs, though, inherits none of the job's other GRES.
void PlanStep(Arguments& arguments, const Allocation& allocation, const JobResources& resources,
              JobDescription& job) {
  for (const SlurmComponent& component : allocation.components) {
    std::vector<std::string> nodes;
    for (const Host& host : job.hosts) {
      if (component.nodes.contains(host.name)) nodes.push_back(host.name);
    }
    if (nodes.empty()) continue;
    std::vector<std::string> options;
    if (component.het_group) options = {fmt::format("--het-group={}", *component.het_group)};
    const std::uint32_t gpus = EqualShare(arguments, allocation, nodes, resources.gpus);
    if (gpus > 0) {
      options.push_back(fmt::format("--gpus-per-node={}", gpus));
      const std::string& others = resources.other_gres.at(component.job);
      if (!others.empty()) options.push_back("--gres=" + others);
    }
    for (Host& host : job.hosts) {
      if (!component.nodes.contains(host.name)) continue;
      host.srun_options = options;
      if (gpus > 0) host.slots = gpus;
    }
  }
}

/// A node has one agent, which can be in only one of them.
void RefuseSharedNodes(const Allocation& allocation) {
  std::set<std::string_view> seen;
  for (const SlurmComponent& component : allocation.components) {
    for (const std::string& node : component.nodes) {
      if (seen.insert(node).second) continue;
      throw UsageError(fmt::format(
          "{} is in two components of Slurm job {}; allocate them with --exclusive, or add "
          "--standalone to use this machine alone",
          node, allocation.job));
    }
  }
}

/// srun is not shown this one, but scripts size their data loaders by it.
void KeepCpusPerTask(const Environment& environment, JobDescription& job) {
  if (const auto cpus = Lookup(environment, "SLURM_CPUS_PER_TASK")) {
    v1::Variable& variable = *job.setup.add_variables();
    variable.set_name("SLURM_CPUS_PER_TASK");
    variable.set_value(*cpus);
  }
}

void JoinOtherTasks(Arguments& arguments, const Allocation& allocation, JobDescription& job) {
  if (GpusAreDealtOut(allocation)) {
    throw UsageError(fmt::format(
        "this task sees {} of its node's {} GPUs, and srun is not on PATH to gather them; start "
        "dslaunch with `srun --ntasks-per-node=1 --gpus-per-node={}`",
        allocation.visible_gpus, allocation.gpus_on_this_node, allocation.gpus_on_this_node));
  }
  const SlurmTask& task = *allocation.task;
  const auto own = std::ranges::find(job.hosts, allocation.nodes[task.node], &Host::name);
  if (own == job.hosts.end()) {
    job.stands_aside = true;
    return;
  }
  const bool names_port = arguments.Has("master-port");
  ReadJoinFlags(arguments, job.hosts.front().name, job);
  job.join.node_rank = static_cast<NodeId>(own - job.hosts.begin());
  if (!names_port) {
    // Jobs that share a node have ids that are close, and so do the steps of one job.
    const std::uint64_t offset = ((allocation.job * 97) + task.step) % kJoinPorts;
    job.join.port = static_cast<std::uint16_t>(kFirstJoinPort + offset);
  }
  job.run_id = fmt::format("slurm-{}.{}", allocation.job, task.step);
  job.hosts = {*own};
  job.hosts.front().slots = SlotsHere(allocation);
}

}  // namespace

bool IsAllHere(const Allocation& allocation) {
  return allocation.nodes.size() == 1 && allocation.nodes.front() == allocation.this_node &&
         !GpusAreDealtOut(allocation);
}

std::optional<std::uint32_t> SlotsHere(const Allocation& allocation) {
  return Slots(allocation.visible_gpus, TasksHere(allocation));
}

JobResources ResourcesOfStep(const Allocation& allocation, const Environment& environment) {
  // A task may have no GPU in a job that has some: `srun --gres=none`.
  const bool was_given_none =
      allocation.gpus_on_this_node == 0 && allocation.components.size() == 1;
  if (allocation.task && (allocation.task->number > 0 || was_given_none)) return {};
  return QueryResources(allocation, environment);
}

std::vector<Host> AllocatedHosts(Arguments& arguments, const Allocation& allocation,
                                 const GpusByNode& gpus) {
  RefuseSharedNodes(allocation);
  std::vector<Host> hosts;
  hosts.reserve(allocation.nodes.size());
  for (const std::string& name : allocation.nodes) {
    hosts.push_back(
        {.name = name, .slots = Slots(GpusOf(name, gpus), TasksOn(allocation, hosts.size()))});
  }
  const auto has_gpus = [&](const SlurmComponent& component) { return HasGpus(component, gpus); };
  if (std::ranges::none_of(allocation.components, has_gpus)) return hosts;
  for (const SlurmComponent& component : allocation.components) {
    if (has_gpus(component)) continue;
    std::erase_if(hosts, [&](const Host& host) { return component.nodes.contains(host.name); });
    arguments.Notice(fmt::format("component {} of the Slurm job has no GPU, so it runs no rank",
                                 component.het_group.value_or(0)));
  }
  return hosts;
}

void StartThroughSlurm(Arguments& arguments, const Environment& environment,
                       const Allocation& allocation, const JobResources& resources,
                       JobDescription& job) {
  if (allocation.task && !HasSrun(environment) && !arguments.Has("launcher")) {
    JoinOtherTasks(arguments, allocation, job);
    return;
  }
  ReadLauncherFlags(arguments, environment, LaunchMethod::kSrun, job);
  if (job.method != LaunchMethod::kSrun) return;
  if (!HasSrun(environment)) {
    throw UsageError(fmt::format(
        "Slurm job {} has {}, but srun is not on PATH; run `srun dslaunch ...` from where it is, "
        "or add --standalone to use this machine alone",
        allocation.job, Count(allocation.nodes.size(), "node")));
  }
  PlanStep(arguments, allocation, resources, job);
  KeepCpusPerTask(environment, job);
}

void AvoidRepeatedRanks(Arguments& arguments, const Allocation& allocation, JobDescription& job) {
  if (!allocation.task) return;
  if (job.method == LaunchMethod::kJoin) {
    // With more --nnodes than nodes, the user means each task to be one.
    job.stands_aside |=
        allocation.task->number_on_node > 0 && job.join.node_count <= allocation.nodes.size();
    return;
  }
  job.stands_aside |= allocation.task->number > 0;
  const std::size_t tasks =
      std::reduce(allocation.task_counts.begin(), allocation.task_counts.end(), std::size_t{0});
  if (tasks > 1) {
    arguments.Notice(fmt::format(
        "srun started {} tasks, and the first runs the job; --standalone gives each its own",
        tasks));
  }
}

}  // namespace dslaunch
