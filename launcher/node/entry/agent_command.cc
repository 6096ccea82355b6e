#include "launcher/node/entry/agent_command.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <stdexcept>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/node/entry/agent_socket.h"
#include "launcher/node/entry/node_end.h"
#include "launcher/wire/streams/grpc_streams.h"
#include "launcher/wire/tls/dialer.h"
#include "launcher/wire/tunnel/own_build.h"
#include "launcher/wire/tunnel/ticket.h"
#include "launcher/wire/tunnel/user_files.h"
#include "launcher/wire/tunnel/words.h"

namespace dslaunch {
namespace {

NodeId FindSlurmNode(const v1::Ticket::Dial& dial) {
  const Environment environment = CurrentEnvironment();
  const std::string name = Lookup(environment, "SLURMD_NODENAME").value_or("");
  for (const v1::Ticket::Dial::Node& node : dial.nodes()) {
    if (!name.empty() && node.slurm_name() == name) return node.node();
  }
  const std::string id = Lookup(environment, "SLURM_NODEID").value_or("");
  const int index = ParseNumber<int>(id).value_or(-1);
  if (index >= 0 && index < dial.nodes_size()) return dial.nodes(index).node();
  throw std::runtime_error(fmt::format(
      "SLURMD_NODENAME is '{}' and SLURM_NODEID is '{}', but the job has no such node", name, id));
}

int DialAndServe(const v1::Ticket::Dial& dial, AgentOrders orders, const AgentMain& agent_main) {
  orders.node = FindSlurmNode(dial);
  const DialTarget target{.hosts = {dial.hosts().begin(), dial.hosts().end()},
                          .port = static_cast<std::uint16_t>(dial.port())};
  const SharedCredential credential = Credential::Parse(dial.credential());
  orders.make_route = [&](auto& io) { return MakeDialRoute(io, target, credential); };
  ::dup2(OpenDevNull().Get(), STDIN_FILENO);
  return agent_main(std::move(orders));
}

void Stage(const v1::Manifest& manifest) {
  if (manifest.entries().empty()) return;
  const std::string needs = FindNeededFiles(manifest);
  Say(word::kNeed, needs);
  ReceiveFiles(manifest, needs, STDIN_FILENO);
}

}  // namespace

int RunAgentCommand(const AgentMain& agent_main) {
  std::optional<v1::Ticket> ticket;
  try {
    ticket = ReadTicket(STDIN_FILENO);
    LoadGrpc();  // Without it, this must not pass for the build that a launcher asks for.
    if (!ticket) return WriteAll(STDOUT_FILENO, OwnBuildId() + "\n") == 0 ? 0 : 1;

    AgentOrders orders{.job_id = ticket->job_id(),
                       .start_timeout = Duration(ticket->start_timeout_ms())};
    if (ticket->has_dial()) return DialAndServe(ticket->dial(), std::move(orders), agent_main);
    if (ticket->has_attach()) {
      return AttachToAgent(ticket->attach().socket_name(), ticket->attach().serial());
    }
    if (!ticket->has_start()) throw std::runtime_error("the ticket asks for nothing that we know");
    Stage(ticket->start().staged());
    ticket->mutable_start()->clear_staged();
    orders.node = ticket->start().node();
    const v1::Ticket::Start& start = ticket->start();
    if (CallAgent(start.socket_name(), AgentCall::kProbe, start.serial())) {
      return AttachToAgent(start.socket_name(), start.serial());
    }
    return StartAgent(start.socket_name(), std::move(orders), agent_main);
  } catch (const std::exception& error) {
    // A daemon keeps stderr for its own log, so the launcher has to be told through the tunnel.
    const bool may_be_tunnel = ::isatty(STDOUT_FILENO) == 0 && !(ticket && ticket->has_dial());
    if (may_be_tunnel) Say(word::kFailed, error.what());
    spdlog::error("{}", error.what());
    return ticket ? exit_status::kLauncher : exit_status::kUsage;
  }
}

}  // namespace dslaunch
