#include "launcher/command/run/fleet_plan.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/coordinator/reach/join.h"
#include "launcher/coordinator/reach/reach.h"
#include "launcher/model/job/policy.h"
#include "launcher/node/agent/agent.h"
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

/// The soft limit has been raised to the hard one by now.
void CheckOpenFileLimit(std::size_t local_nodes, std::size_t remote_nodes,
                        const std::optional<TreePlan>& tree) {
  // When a parent is lost, all of its children may come here at once.
  const std::size_t direct =
      tree ? std::min(remote_nodes, tree->branch_count + tree->branch_size) : remote_nodes;
  // A remote node has its connection, or its ssh's pipes, and both ends of gRPC's socket pair.
  const std::size_t needed = 32 + (2 * local_nodes) + (3 * direct);
  const long limit = ::sysconf(_SC_OPEN_MAX);
  if (limit < 0 || std::cmp_less_equal(needed, limit)) return;
  throw std::runtime_error(fmt::format(
      "a job on {} needs at least {} open files here, and the hard limit is {}; raise it (ulimit "
      "-Hn, nofile in limits.conf, or LimitNOFILE under systemd)",
      Count(local_nodes + remote_nodes, "node"), needed, limit));
}

}  // namespace

Fleet::Options PlanFleet(boost::asio::io_context& io, const JobDescription& job,
                         const std::string& job_id, std::unique_ptr<Reach> joining) {
  Fleet::Options fleet{.job_name = joining ? JoinName(job) : job_id,
                       .start_timeout = job.timeouts.start,
                       .heartbeat_timeout = job.timeouts.heartbeat,
                       .joining_node_count = job.join.node_count,
                       .is_open = PolicyOf(job).is_open};
  ReachContext here{.io = &io, .job = &job, .job_id = fleet.job_name};
  ReachContext elsewhere = here;
  const std::size_t node_count = joining ? job.min_nodes : job.hosts.size();
  for (NodeId node = 0; node < node_count; ++node) {
    (RunsHere(job, node) ? here : elsewhere).nodes.push_back(node);
  }
  const bool has_remote = joining || !elsewhere.nodes.empty();
  const SharedCredential key =
      job.method == LaunchMethod::kDaemon ? LoadKeyFile(job.key_file) : nullptr;
  if (has_remote) fleet.tree = PlanTree(elsewhere, key);
  CheckOpenFileLimit(here.nodes.size(), elsewhere.nodes.size(), fleet.tree);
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
