#include "launcher/command/run/fleet_plan.h"

#include <fmt/format.h>
#include <unistd.h>

#include <stdexcept>
#include <utility>

#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/coordinator/reach/join.h"
#include "launcher/coordinator/reach/reach.h"
#include "launcher/model/job/policy.h"
#include "launcher/node/agent/agent.h"
#include "launcher/wire/tls/interfaces.h"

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

std::unique_ptr<Reach> ReachRemoteNodes(ReachContext context) {
  switch (context.job->method) {
    case LaunchMethod::kDaemon:
      return ReachByDaemons(context);
    case LaunchMethod::kSrun:
      return ReachBySrun(std::move(context));
    default:
      return ReachBySsh(context);
  }
}

/// The soft limit has been raised to the hard one by now.
void CheckOpenFileLimit(std::size_t local_nodes, std::size_t remote_nodes) {
  // A remote node has its connection, or its ssh's pipes, and both ends of gRPC's socket pair.
  const std::size_t needed = 32 + (2 * local_nodes) + (3 * remote_nodes);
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
  CheckOpenFileLimit(here.nodes.size(), elsewhere.nodes.size());
  if (joining || !elsewhere.nodes.empty()) {
    fleet.groups.push_back({.reach = joining ? std::move(joining) : ReachRemoteNodes(elsewhere),
                            .nodes = elsewhere.nodes});
  }
  if (!here.nodes.empty()) {
    fleet.groups.push_back(
        {.reach = ForkLocalAgents(here, RunAgent), .nodes = here.nodes, .is_local = true});
  }
  return fleet;
}

}  // namespace dslaunch
