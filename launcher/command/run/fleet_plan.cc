#include "launcher/command/run/fleet_plan.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include "launcher/base/event_loop.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/coordinator/reach/join.h"
#include "launcher/coordinator/reach/reach.h"
#include "launcher/coordinator/reach/ssh_command.h"
#include "launcher/model/job/policy.h"
#include "launcher/node/agent/agent.h"
#include "launcher/wire/streams/grpc_streams.h"
#include "launcher/wire/tls/interfaces.h"
#include "launcher/wire/tls/key_file.h"

namespace dslaunch {
namespace {

bool RunsHere(const JobDescription& job, NodeId node) {
  switch (job.method) {
    case LaunchMethod::kLocal:
      return true;
    case LaunchMethod::kJoin:
      return node == 0;
    case LaunchMethod::kSsh: {
      // Another user or port on this machine is, to the job, another machine.
      const Host& host = job.hosts[node];
      const bool as_us = host.user.empty() || host.user == Lookup(CurrentEnvironment(), "USER");
      return as_us && host.port.value_or(22) == 22 && IsThisMachine(host.name);
    }
    default:
      return false;
  }
}

std::unique_ptr<Reach> ReachRemoteNodes(ReachContext context, SharedCredential key) {
  switch (context.job->method) {
    case LaunchMethod::kDaemon:
      return ReachByDaemons(context, std::move(key));
    case LaunchMethod::kSrun:
      return ReachBySrun(std::move(context));
    default:
      return ReachBySsh(context);
  }
}

/// The soft limit has been raised to the hard one by now. A tree is told how far it goes, for
/// branches whose nodes turn out to be unable to start each other.
void CheckOpenFileLimit(std::size_t local_nodes, std::size_t remote_nodes, bool uses_ssh,
                        std::optional<TreePlan>& tree) {
  // When a parent is lost, all of its children may come here at once.
  const std::size_t direct =
      tree ? std::min(remote_nodes, tree->branch_count + tree->branch_size) : remote_nodes;
  const std::size_t held_for_copies = uses_ssh && remote_nodes > 0 ? 112 : 0;  // See OpenOwnFiles.
  const std::size_t fixed = 32 + held_for_copies + (2 * local_nodes);
  // A remote node has its connection, or its ssh's pipes, and both ends of gRPC's socket pair.
  const std::size_t needed = fixed + (3 * direct);
  const long limit = ::sysconf(_SC_OPEN_MAX);
  if (limit < 0) return;
  if (std::cmp_less_equal(needed, limit)) {
    const std::size_t room = static_cast<std::size_t>(limit) - fixed;
    if (tree) tree->most_direct = room / (tree->setup.has_ssh() ? 5 : 3);
    return;
  }
  throw std::runtime_error(fmt::format(
      "a job on {} needs at least {} open files here, and the hard limit is {}; raise it (ulimit "
      "-Hn, nofile in limits.conf, or LimitNOFILE under systemd)",
      Count(local_nodes + remote_nodes, "node"), needed, limit));
}

/// Starts nobody. Agents that call the porter, if there is one, come through it.
class RunningAgents final : public Reach {
 public:
  RunningAgents(boost::asio::io_context& io, Porter* porter) : io_(&io), porter_(porter) {}

  void Start(Events events) override {
    if (porter_ != nullptr) porter_->Serve(Errand::kAgent, std::move(events.on_connection));
  }

  [[nodiscard]] std::string DescribeWait(NodeId /*node*/) const override {
    return "it had not joined when the coordinator changed, nor did it";
  }

  void Close(std::function<void()> done) override { Post(*io_, std::move(done)); }

 private:
  boost::asio::io_context* io_;
  Porter* porter_;
};

/// Whether the hosts' names mean here what they did on the launching machine.
bool KnowsTheHosts(const JobDescription& job, const ReachContext& context,
                   const internal::Charter& charter) {
  const auto is_loopback = [&](NodeId node) {
    return !ListenAddress(job.hosts[node].name).empty();
  };
  return std::ranges::none_of(context.nodes, is_loopback) &&
         SampleSshDestination(job) == charter.ssh_destination();
}

/// Null if we can start no agent.
std::unique_ptr<Reach> ReachAgain(const ReachContext& context, const FleetLegacy& legacy) {
  try {
    const JobDescription& job = *context.job;
    if (job.method == LaunchMethod::kJoin) {
      return legacy.is_at_home ? HostJoiningNodes(context, LoadJoinCredential(job)) : nullptr;
    }
    if (job.method == LaunchMethod::kSrun || context.nodes.empty()) return nullptr;
    if (!legacy.is_at_home && !KnowsTheHosts(job, context, *legacy.charter)) return nullptr;
    return ReachRemoteNodes(
        context, job.method == LaunchMethod::kDaemon ? LoadKeyFile(job.key_file) : nullptr);
  } catch (const std::runtime_error& error) {
    spdlog::debug("{}", error.what());
  }
  return nullptr;
}

Fleet::Options EmptyFleet(const JobDescription& job, const std::string& job_id, bool is_joined) {
  return {.job_name = is_joined ? JoinName(job) : job_id,
          .start_timeout = job.timeouts.start,
          .heartbeat_timeout = job.timeouts.heartbeat,
          .joining_node_count = job.join.node_count,
          .is_open = PolicyOf(job).is_open};
}

}  // namespace

std::string SampleSshDestination(const JobDescription& job) {
  return job.method == LaunchMethod::kSsh ? SshDestination(job.hosts.back(), job.launcher_args)
                                          : "";
}

Fleet::Options ResumeFleet(boost::asio::io_context& io, const JobDescription& job,
                           const std::string& job_id, const FleetLegacy& legacy) {
  const bool is_joined = job.method == LaunchMethod::kJoin;
  Fleet::Options fleet = EmptyFleet(job, job_id, is_joined);
  fleet.leases_local = true;
  const bool has_tree = legacy.charter->socket_secret().empty();
  ReachContext elsewhere{.io = &io,
                         .job = &job,
                         .job_id = fleet.job_name,
                         .socket_secret = legacy.charter->socket_secret(),
                         .epoch = legacy.epoch,
                         .attaches = legacy.is_at_home && !has_tree};
  const auto& local = legacy.charter->local_nodes();
  for (NodeId node = 0; node < (is_joined ? job.min_nodes : job.hosts.size()); ++node) {
    if (!std::ranges::binary_search(local, node)) elsewhere.nodes.push_back(node);
  }
  std::unique_ptr<Reach> reach = ReachAgain(elsewhere, legacy);
  if (!reach) reach = std::make_unique<RunningAgents>(io, nullptr);
  if (has_tree) fleet.tree = PlanTree(elsewhere, nullptr);
  fleet.groups.push_back({.reach = std::move(reach), .nodes = elsewhere.nodes});
  fleet.groups.push_back({.reach = std::make_unique<RunningAgents>(io, legacy.porter),
                          .nodes = {local.begin(), local.end()},
                          .is_local = true});
  return fleet;
}

Fleet::Options PlanFleet(boost::asio::io_context& io, const JobDescription& job,
                         const std::string& job_id, std::unique_ptr<Reach> joining,
                         const std::string& socket_secret) {
  Fleet::Options fleet = EmptyFleet(job, job_id, joining != nullptr);
  ReachContext here{
      .io = &io, .job = &job, .job_id = fleet.job_name, .socket_secret = socket_secret};
  ReachContext elsewhere = here;
  const std::size_t node_count = joining ? job.min_nodes : job.hosts.size();
  for (NodeId node = 0; node < node_count; ++node) {
    (RunsHere(job, node) ? here : elsewhere).nodes.push_back(node);
  }
  const bool has_remote = joining || !elsewhere.nodes.empty();
  if (has_remote || job.OutlivesCoordinator()) LoadGrpc();
  const SharedCredential key =
      job.method == LaunchMethod::kDaemon ? LoadKeyFile(job.key_file) : nullptr;
  if (has_remote) fleet.tree = PlanTree(elsewhere, key);
  CheckOpenFileLimit(here.nodes.size(), elsewhere.nodes.size(), job.method == LaunchMethod::kSsh,
                     fleet.tree);
  if (has_remote) {
    fleet.groups.push_back({.nodes = elsewhere.nodes});
    if (fleet.tree && !fleet.tree->HasDoors()) elsewhere.nodes.clear();
    fleet.groups.back().reach = joining ? std::move(joining) : ReachRemoteNodes(elsewhere, key);
  }
  if (!here.nodes.empty()) {
    fleet.groups.push_back(
        {.reach = ForkLocalAgents(here, RunAgent), .nodes = here.nodes, .is_local = true});
  }
  return fleet;
}

}  // namespace dslaunch
