#include "launcher/node/agent/plan/node_plan.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>

#include "launcher/base/errors.h"
#include "launcher/base/python_install.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/devices.h"
#include "launcher/model/placement/env_file.h"
#include "launcher/node/agent/plan/program.h"
#include "launcher/node/agent/plan/venv_script.h"
#include "launcher/node/devices/cpus.h"
#include "launcher/node/devices/gpus.h"

namespace dslaunch {
namespace {

Environment EnterNode(const v1::NodeSetup& setup, Environment environment) {
  if (const std::string& folder = setup.working_directory(); !folder.empty()) {
    if (::chdir(folder.c_str()) != 0) {
      const int error = errno;
      throw NodeProblem(exit_status::kLauncher,
                        fmt::format("cannot enter the working directory {}: {}; it must have the "
                                    "same path on every node",
                                    ShellQuote(folder), ErrnoText(error)));
    }
    // The user's own PWD may be another name for it, through a link.
    std::error_code ignored;
    if (!std::filesystem::equivalent(environment["PWD"], ".", ignored)) environment["PWD"] = folder;
  }
  ApplyVariables(setup, environment);
  // Last, or the PATH that came from the launching machine would hide the one that it sets.
  if (!setup.venv_script().empty()) return SourceScript(setup.venv_script(), environment);
  return environment;
}

std::vector<std::filesystem::path> OwnFolders(const v1::NodeSetup& setup) {
  std::vector<std::filesystem::path> folders = {OwnExecutable().parent_path()};
  if (!setup.launcher_folder().empty() && folders.front() != setup.launcher_folder()) {
    folders.emplace_back(setup.launcher_folder());
  }
  // Or `dslaunch python x.py` would get a Python that the user does not mean.
  std::erase_if(folders, [&](const std::filesystem::path& folder) {
    return IsToolEnvironment(folder) || (!setup.venv_script().empty() && PythonOfWheel(folder, {}));
  });
  return folders;
}

/// Drops our own Python where it does not apply. Returns a notice if that is because it is missing.
std::optional<std::string> CheckOwnPython(const v1::NodeSetup& setup, Environment& environment) {
  const auto python = Lookup(environment, kOwnPythonVariable);
  const bool is_wanted = python && KindOf(setup.program()) != v1::Program::EXECUTABLE &&
                         setup.venv_script().empty() && !Lookup(environment, "PYTHON_EXEC");
  if (is_wanted && ::access(python->c_str(), X_OK) == 0) return std::nullopt;
  environment.erase(kOwnPythonVariable);
  if (!is_wanted) return std::nullopt;
  return fmt::format(
      "dslaunch's own Python, {}, is not there, so scripts run with python3 from PATH; set "
      "PYTHON_EXEC to choose",
      ShellQuote(*python));
}

std::vector<Gpu> FindGpus() {
  GpuSurvey survey = SurveyGpus();
  if (!survey.failure.empty()) {
    throw NodeProblem(exit_status::kLauncher,
                      fmt::format("the NVIDIA driver does not work: {}. See nvidia-smi, or set "
                                  "CUDA_VISIBLE_DEVICES to nothing to run on CPUs",
                                  survey.failure));
  }
  return std::move(survey.gpus);
}

std::vector<std::uint32_t> CpusToBind(const v1::CpuBinding& binding) {
  std::vector<std::uint32_t> allowed = AllowedCpus();
  if (binding.cores().empty()) return allowed;
  std::vector<std::uint32_t> listed(binding.cores().begin(), binding.cores().end());
  std::vector<std::uint32_t> outside;
  std::ranges::set_difference(listed, allowed, std::back_inserter(outside));
  if (!outside.empty()) {
    throw UsageError(fmt::format("--bind_core_list names {}, but the CPUs allowed here are {}",
                                 FormatRanks(outside), FormatRanks(allowed)));
  }
  return listed;
}

/// By local rank. The cores are divided among all of the machine's GPUs, used or not, so that two
/// jobs on different GPUs get different cores.
std::vector<CpuShare> SharesNearGpus(const CpuLayout& layout, v1::CpuBinding::Rule rule,
                                     const Hardware& hardware, Devices& devices) {
  std::vector<std::size_t> seats;
  for (std::size_t i = 0; i < std::min<std::size_t>(devices.rank_count, devices.gpus.size()); ++i) {
    if (const auto card = devices.cards[i]) seats.push_back(*card);
  }
  std::vector<std::optional<std::uint32_t>> homes;
  if (seats.size() < devices.rank_count) {
    devices.notices.emplace_back(
        "not every rank has a GPU to be near, so --numa-binding spreads the ranks over the NUMA "
        "nodes in order");
    homes.resize(devices.rank_count);
    return NumaShares(layout, rule, homes);
  }
  for (const Gpu& gpu : hardware.gpus) homes.push_back(gpu.numa_node);
  const std::vector<CpuShare> by_gpu = NumaShares(layout, rule, homes);
  std::vector<CpuShare> shares;
  shares.reserve(seats.size());
  for (const std::size_t seat : seats) shares.push_back(by_gpu[seat]);
  return shares;
}

}  // namespace

void NodePlan::PlanBinding() {
  const v1::CpuBinding::Rule rule = setup_.binding().rule();
  if (rule == v1::CpuBinding::NONE) return;
  if (Lookup(environment_, "KMP_AFFINITY")) {
    devices_.notices.emplace_back("KMP_AFFINITY is set, and may move threads off their cores");
  }
  layout_ = LoadCpuLayout(CpusToBind(setup_.binding()));
  shares_ = rule == v1::CpuBinding::EQUAL_SHARES
                ? EqualShares(layout_, devices_.rank_count)
                : SharesNearGpus(layout_, rule, hardware_, devices_);
}

CpuShare NodePlan::ShareFor(const NodeContext& node, std::uint32_t index) const {
  // Rehearsed nodes keep off each other's cores, where there are enough.
  if (setup_.rehearsal() && setup_.binding().rule() == v1::CpuBinding::EQUAL_SHARES &&
      node.assignment.world_size() <= layout_.cores.size()) {
    return EqualShares(layout_, node.assignment.world_size())
        .at(node.assignment.first_rank() + index);
  }
  return shares_.at(LocalRank(node, index));
}

NodePlan::NodePlan(v1::NodeSetup setup, Environment inherited) : setup_(std::move(setup)) {
  try {
    environment_ = EnterNode(setup_, std::move(inherited));
    const auto python_notice = CheckOwnPython(setup_, environment_);
    if (!setup_.program().name().empty()) {
      executable_ = FindExecutable(setup_.program(), environment_, OwnFolders(setup_));
    }
    environment_.erase(kOwnPythonVariable);
    hardware_.cpus = MeasureCpus();
    if (NeedsGpus(setup_, environment_)) hardware_.gpus = FindGpus();
    devices_ = ChooseDevices(setup_, environment_, hardware_);
    if (python_notice) devices_.notices.push_back(*python_notice);
    PlanBinding();
  } catch (const NodeProblem&) {
    throw;
  } catch (const UsageError& error) {
    throw NodeProblem(exit_status::kUsage, error.what());
  } catch (const std::runtime_error& error) {
    throw NodeProblem(exit_status::kLauncher, error.what());
  }
}

RankCommand NodePlan::CommandFor(const v1::Assignment& assignment, std::uint32_t index) const {
  const NodeContext node{.setup = setup_,
                         .assignment = assignment,
                         .devices = devices_,
                         .environment = environment_,
                         .cores = hardware_.cpus.cores};
  RankCommand command{.executable = executable_,
                      .argv = RankArgv(node, index),
                      .variables = RankVariables(node, index)};
  // Python finds its virtual environment from this.
  command.argv.front() = command.executable;
  if (shares_.empty()) return command;

  CpuShare share = ShareFor(node, index);
  const bool keeps_torchrun_rule = node.setup.dialect() == v1::DIALECT_TORCHRUN &&
                                   node.setup.binding().rule() != v1::CpuBinding::EQUAL_SHARES;
  if (!keeps_torchrun_rule && !Lookup(node.environment, "OMP_NUM_THREADS")) {
    // A cgroup's quota may allow less than the cores that the rank is bound to.
    const std::uint32_t allowed = std::max(hardware_.cpus.threads / RankCount(), 1U);
    command.variables["OMP_NUM_THREADS"] = std::to_string(std::min(share.threads, allowed));
  }
  command.cpus = std::move(share.cpus);
  command.memory_nodes = std::move(share.memory_nodes);
  return command;
}

}  // namespace dslaunch
