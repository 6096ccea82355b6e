#include "launcher/node/agent/spawn_order.h"

#include <algorithm>
#include <filesystem>
#include <string>

#include "launcher/client/shield/shield.h"

namespace dslaunch {
namespace {

void Append(const Environment& variables, google::protobuf::RepeatedPtrField<std::string>& pairs) {
  for (const auto& [name, value] : variables) {
    pairs.Add()->assign(name);
    pairs.Add()->assign(value);
  }
}

bool GetsTerminal(Rank rank, const v1::NodeSetup& setup, const v1::Assignment& assignment) {
  const bool is_watched =
      assignment.output_is_terminal() && std::ranges::count(assignment.hidden_ranks(), rank) == 0;
  return setup.force_pty() || (setup.use_pty() && is_watched);
}

internal::RankToSpawn::Stdin StdinOf(Rank rank, const v1::Start& start) {
  const bool is_named = start.has_stdin_rank() && start.stdin_rank() == rank;
  if (!start.all_may_ask() && !is_named) {
    return internal::RankToSpawn::NOTHING;
  }
  return start.input_is_typed() ? internal::RankToSpawn::KEYBOARD : internal::RankToSpawn::PIPE;
}

}  // namespace

internal::SpawnRanks MakeSpawnOrder(const v1::NodeSetup& setup, const NodePlan& plan,
                                    const v1::Start& start, const CommandPreparer& prepare) {
  internal::SpawnRanks order;
  Append(plan.BaseEnvironment(), *order.mutable_variables());
  Append(ShieldVariables(plan.BaseEnvironment()), *order.mutable_variables());
  order.set_terminal_columns(start.assignment().terminal_columns());
  if (!setup.working_directory().empty()) {
    order.set_working_directory(std::filesystem::current_path());
  }
  for (std::uint32_t index = 0; index < plan.RankCount(); ++index) {
    const Rank rank = start.assignment().first_rank() + index;
    const bool gets_terminal = GetsTerminal(rank, setup, start.assignment());
    RankCommand command = plan.CommandFor(start.assignment(), index);
    prepare(index, gets_terminal, command);

    internal::RankToSpawn& spawn = *order.add_ranks();
    spawn.set_rank(rank);
    spawn.set_executable(command.executable);
    spawn.mutable_argv()->Assign(command.argv.begin(), command.argv.end());
    Append(command.variables, *spawn.mutable_variables());
    spawn.mutable_cpus()->Assign(command.cpus.begin(), command.cpus.end());
    spawn.mutable_memory_nodes()->Assign(command.memory_nodes.begin(), command.memory_nodes.end());
    spawn.set_input(StdinOf(rank, start));
    spawn.set_use_pty(gets_terminal);
  }
  return order;
}

}  // namespace dslaunch
