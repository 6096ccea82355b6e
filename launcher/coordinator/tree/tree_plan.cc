#include "launcher/coordinator/tree/tree_plan.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "launcher/coordinator/reach/join.h"
#include "launcher/coordinator/reach/ssh_command.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/tunnel/user_files.h"

namespace dslaunch {
namespace {

std::size_t DivideUp(std::size_t total, std::size_t share) { return (total + share - 1) / share; }

v1::BranchSetup SetupOfBranches(const ReachContext& context, const SharedCredential& key) {
  const JobDescription& job = *context.job;
  v1::BranchSetup setup;
  setup.set_job_id(context.job_id);
  setup.set_start_timeout_ms(job.timeouts.start.count());
  setup.set_heartbeat_timeout_ms(job.timeouts.heartbeat.count());
  const bool is_first = context.epoch == 1;
  if (is_first) {
    *setup.mutable_staged() = ListStagedFiles(job.staged_paths, job.setup.working_directory());
  }
  if (is_first && job.method == LaunchMethod::kSsh) {
    v1::BranchSetup::Ssh& ssh = *setup.mutable_ssh();
    ssh.mutable_arguments()->Assign(job.launcher_args.begin(), job.launcher_args.end());
    ssh.set_binds_cpus(job.setup.binding().rule() != v1::CpuBinding::NONE);
    ssh.set_sample_host(job.hosts.back().name);
    ssh.set_sample_user(job.hosts.back().user);
    ssh.set_sample_destination(SshDestination(job.hosts.back(), job.launcher_args));
  } else if (is_first && job.method == LaunchMethod::kDaemon) {
    // A parent's own daemon has it already.
    setup.mutable_daemons()->set_credential(key->Serialize());
  } else {
    v1::BranchSetup::Door& door = *setup.mutable_door();
    door.set_credential(Credential::Generate()->Serialize());
    door.set_address(ListenAddress(job.join.host));
    door.set_interface(job.interface);
  }
  return setup;
}

}  // namespace

std::size_t BranchSize(std::size_t node_count, std::size_t fan_out) {
  const std::size_t members = node_count - 1;
  const auto root = static_cast<std::size_t>(std::ceil(std::sqrt(static_cast<double>(members))));
  return DivideUp(members, DivideUp(members, std::max(fan_out, root)));
}

std::optional<TreePlan> PlanTree(const ReachContext& context, const SharedCredential& key) {
  const JobDescription& job = *context.job;
  const std::size_t node_count = std::max<std::size_t>(job.hosts.size(), job.max_nodes);
  if (node_count <= job.fan_out) return std::nullopt;
  if (std::ranges::any_of(job.hosts, [&](auto& host) { return host.user != job.hosts[0].user; })) {
    spdlog::info("the hosts have different users, so every node is reached from here");
    return std::nullopt;
  }
  const std::size_t size = BranchSize(node_count, job.fan_out);
  TreePlan plan{.fan_out = job.fan_out,
                .branch_size = size,
                .branch_count = DivideUp(node_count - 1, size),
                .hosts = job.hosts,
                .setup = SetupOfBranches(context, key)};
  if (plan.setup.ByteSizeLong() > kMaxPacketSize / 2) {
    spdlog::info("--stage names too many files to hand on, so every node is reached from here");
    return std::nullopt;
  }
  return plan;
}

}  // namespace dslaunch
