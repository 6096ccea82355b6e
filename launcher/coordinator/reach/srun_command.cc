#include "launcher/coordinator/reach/srun_command.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "launcher/base/text.h"

namespace dslaunch {
namespace {

constexpr std::size_t kMaxLineBytes = 1000;

constexpr auto kWithheldPrefixes = std::to_array<std::string_view>(
    {// Slurm sets these only on nodes where the step has devices.
     "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
     "ZE_AFFINITY_MASK",
     // The layout of tasks, and each one's share.
     "SLURM_ARBITRARY", "SLURM_CPU_BIND", "SLURM_CPUS_PER", "SLURM_DIST", "SLURM_EXACT",
     "SLURM_EXCLUSIVE", "SLURM_GPU", "SLURM_GRES", "SLURM_HINT", "SLURM_HOSTFILE", "SLURM_MEM_",
     "SLURM_NPROCS", "SLURM_NTASKS", "SLURM_STEP", "SLURM_TRES", "SLURMD_TRES", "SRUN_CPUS_PER",
     // Where output goes.
     "SLURM_PTY", "SLURM_STD", "SLURM_UNBUFFEREDIO", "SRUN_ERROR", "SRUN_INPUT", "SRUN_OUTPUT"});

/// Removes and returns what comes before the next ": ".
std::string_view TakeField(std::string_view& text) {
  const std::size_t end = text.find(": ");
  const std::string_view field = text.substr(0, end);
  text = end == std::string_view::npos ? std::string_view{} : text.substr(end + 2);
  return field;
}

void AppendComponent(const std::vector<std::string_view>& nodes, const ListNodes& list_nodes,
                     std::vector<std::string>& argv) {
  argv.insert(argv.end(),
              {"--job-name=dslaunch", fmt::format("--nodes={}", nodes.size()),
               fmt::format("--ntasks={}", nodes.size()), "--ntasks-per-node=1",
               "--nodelist=" + list_nodes(nodes),
               // We may be running in a step that already holds these nodes.
               "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--label",
               // Whatever the site's defaults, the coordinator decides what a lost node means.
               "--kill-on-bad-exit=0", "--no-kill", "--wait=0"});
}

}  // namespace

std::vector<std::string> SrunArgv(std::span<const Host> hosts, std::span<const std::string> extra,
                                  const std::string& agent_path, const ListNodes& list_nodes) {
  std::map<std::vector<std::string>, std::vector<std::string_view>> components;
  for (const Host& host : hosts) components[host.srun_options].push_back(host.name);
  std::vector<std::string> argv;
  for (const auto& [options, nodes] : components) {
    argv.emplace_back(argv.empty() ? "srun" : ":");
    AppendComponent(nodes, list_nodes, argv);
    // Components would race for stdin. Given its name, srun opens the ticket anew for each.
    argv.emplace_back(components.size() > 1 ? "--input=/proc/self/fd/0" : "--input=all");
    argv.insert(argv.end(), options.begin(), options.end());
    argv.insert(argv.end(), extra.begin(), extra.end());
    argv.insert(argv.end(), {agent_path, "agent"});
  }
  return argv;
}

Environment SrunEnvironment(Environment ours) {
  std::erase_if(ours, [](const auto& variable) {
    return std::ranges::any_of(kWithheldPrefixes, [&](std::string_view prefix) {
      return variable.first.starts_with(prefix);
    });
  });
  return ours;
}

std::vector<std::string> SrunTranscript::Add(std::string_view bytes) {
  std::vector<std::string> dead;
  for (const char byte : bytes) {
    if (byte != '\n') {
      if (unfinished_.size() < kMaxLineBytes) unfinished_ += byte;
      continue;
    }
    if (auto node = AddLine(Trim(unfinished_))) dead.push_back(std::move(*node));
    unfinished_.clear();
  }
  return dead;
}

std::optional<std::string> SrunTranscript::AddLine(std::string_view line) {
  // The answer to --cpu-bind=none where there is no binding anyway.
  if (line.empty() || line.ends_with("lacks support for cpu binding")) return std::nullopt;

  std::string_view rest = line;
  const std::string_view speaker = TakeField(rest);
  if (const auto task = ParseNumber<std::uint32_t>(speaker)) {
    task_last_lines_[*task] = rest;
    return std::nullopt;
  }

  // "srun: error: gpu-b: task 1: Killed"
  if (speaker == "srun" && TakeField(rest) == "error") {
    std::string node(TakeField(rest));
    const std::string_view which = TakeField(rest);
    constexpr std::string_view kTask = "task ";
    if (which.starts_with(kTask)) {
      if (const auto task = ParseNumber<std::uint32_t>(which.substr(kTask.size()))) {
        deaths_[node] = {.task = *task, .how = std::string(rest)};
        return node;
      }
    }
  }
  srun_last_line_ = line;
  return std::nullopt;
}

std::string SrunTranscript::Explain(std::string_view node) const {
  const auto death = deaths_.find(node);
  if (death == deaths_.end()) return srun_last_line_;
  std::string text = fmt::format("its agent ended (srun: {})", death->second.how);
  if (const auto said = task_last_lines_.find(death->second.task); said != task_last_lines_.end()) {
    text += ": " + said->second;
  }
  return text;
}

}  // namespace dslaunch
