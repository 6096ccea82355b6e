#include "launcher/model/placement/rank_setup.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/base/system.h"
#include "launcher/model/placement/expansion.h"

namespace dslaunch {
namespace {

std::uint32_t ShownLocalRank(const NodeContext& node, std::uint32_t index) {
  return node.devices.one_each ? 0 : LocalRank(node, index);
}

std::string OrDefault(const std::string& value, std::string_view fallback) {
  return value.empty() ? std::string(fallback) : value;
}

std::optional<std::uint32_t> DefaultThreads(const NodeContext& node) {
  if (node.setup.dialect() == v1::DIALECT_TORCHRUN) {
    return node.devices.rank_count > 1 ? std::optional(1U) : std::nullopt;
  }
  const std::uint32_t sharers =
      node.setup.rehearsal() ? node.assignment.world_size() : node.devices.rank_count;
  return std::max(node.cores / std::max(sharers, 1U), 1U);
}

/// The variables that the user's own values win over.
void AddDefaults(const NodeContext& node, Environment& variables) {
  const auto offer = [&](const char* name, std::string value) {
    if (!Lookup(node.environment, name)) variables[name] = std::move(value);
  };
  offer("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (const auto threads = DefaultThreads(node)) offer("OMP_NUM_THREADS", std::to_string(*threads));
  if (!node.assignment.interface().empty()) {
    offer("GLOO_SOCKET_IFNAME", node.assignment.interface());
  }
}

/// torchrun's rule, which is that of Python's Template.safe_substitute.
std::string SubstituteLocalRank(std::string_view rest, std::uint32_t local_rank) {
  constexpr std::string_view kBraced = "${local_rank}";
  constexpr std::string_view kBare = "$local_rank";
  std::string result;
  while (!rest.empty()) {
    if (rest.starts_with(kBraced) ||
        (rest.starts_with(kBare) && VariableNameLength(rest.substr(1)) == kBare.size() - 1)) {
      result += std::to_string(local_rank);
      rest.remove_prefix(rest.starts_with(kBraced) ? kBraced.size() : kBare.size());
    } else {
      result += rest.front();
      rest.remove_prefix(rest.starts_with("$$") ? 2 : 1);
    }
  }
  return result;
}

}  // namespace

std::uint32_t LocalRank(const NodeContext& node, std::uint32_t index) {
  if (node.setup.dialect() != v1::DIALECT_DEEPSPEED) return index;
  return (node.assignment.first_rank() + index) % node.devices.rank_count;
}

Environment RankVariables(const NodeContext& node, std::uint32_t index) {
  using std::to_string;
  const v1::Assignment& job = node.assignment;
  const std::string rank = to_string(job.first_rank() + index);
  const std::string local_rank = to_string(ShownLocalRank(node, index));
  Environment variables = {
      {"RANK", rank},
      {"WORLD_SIZE", to_string(job.world_size())},
      {"LOCAL_RANK", local_rank},
      {"MASTER_ADDR", job.master_address()},
      {"MASTER_PORT", to_string(job.master_port())},

      // deepspeed's
      {"LOCAL_SIZE", to_string(node.devices.rank_count)},
      {"CROSS_RANK", to_string(job.node_rank())},
      {"CROSS_SIZE", to_string(job.node_count())},

      // torchrun's
      {"LOCAL_WORLD_SIZE", to_string(node.devices.rank_count)},
      {"GROUP_RANK", to_string(job.node_rank())},
      {"GROUP_WORLD_SIZE", to_string(job.node_count())},
      {"ROLE_NAME", OrDefault(node.setup.role(), "default")},
      {"ROLE_RANK", rank},
      {"ROLE_WORLD_SIZE", to_string(job.world_size())},
      {"TORCHELASTIC_RUN_ID", OrDefault(job.run_id(), job.job_id())},
      {"TORCHELASTIC_RESTART_COUNT", to_string(std::max(job.attempt(), 1U) - 1)},
      {"TORCHELASTIC_MAX_RESTARTS", to_string(job.max_restarts())},
      {"TORCHELASTIC_SIGNALS_TO_HANDLE",
       OrDefault(node.setup.stop_signals(), "SIGTERM,SIGINT,SIGHUP,SIGQUIT")},
      // Rank 0 opens PyTorch's store for its agent. Under an inherited "True", nobody would.
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},

      {"DSLAUNCH_JOB_ID", job.job_id()},
      {"DSLAUNCH_ATTEMPT", to_string(job.attempt())},
      {"DSLAUNCH_HOST", job.host()},
      {"DSLAUNCH_OUTPUT_IS_TERMINAL", job.output_is_terminal() ? "1" : "0"},
  };
  AddDefaults(node, variables);

  variables.merge(DeviceVariables(node.devices, LocalRank(node, index)));
  // If mpirun started us, DeepSpeed asserts that this agrees with LOCAL_RANK.
  if (node.environment.contains("OMPI_COMM_WORLD_LOCAL_RANK")) {
    variables["OMPI_COMM_WORLD_LOCAL_RANK"] = local_rank;
  }
  return variables;
}

std::vector<std::string> RankArgv(const NodeContext& node, std::uint32_t index) {
  const v1::Program& program = node.setup.program();
  std::vector<std::string> argv;
  switch (KindOf(program)) {
    case v1::Program::PYTHON_SCRIPT:
      // Python would take a leading dash for an option.
      argv = {PythonName(node.environment), "-u",
              (program.name().starts_with('-') ? "./" : "") + program.name()};
      break;
    case v1::Program::PYTHON_MODULE:
      argv = {PythonName(node.environment), "-u", "-m", program.name()};
      break;
    default:
      argv = {program.name()};
  }
  if (program.pass_local_rank()) {
    argv.push_back(fmt::format("--local_rank={}", ShownLocalRank(node, index)));
  }
  const bool substitutes = node.setup.dialect() == v1::DIALECT_TORCHRUN;
  for (const std::string& argument : program.arguments()) {
    argv.push_back(substitutes ? SubstituteLocalRank(argument, index) : argument);
  }
  return argv;
}

v1::Program::Kind KindOf(const v1::Program& program) {
  if (program.kind() != v1::Program::BY_NAME) return program.kind();
  return program.name().ends_with(".py") ? v1::Program::PYTHON_SCRIPT : v1::Program::EXECUTABLE;
}

std::string PythonName(const Environment& environment) {
  return Lookup(environment, "PYTHON_EXEC")
      .value_or(Lookup(environment, kOwnPythonVariable).value_or("python3"));
}

}  // namespace dslaunch
