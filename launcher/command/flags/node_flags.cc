#include "launcher/command/flags/node_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/flags/launcher_flags.h"
#include "launcher/command/flags/node_count.h"
#include "launcher/command/flags/rendezvous_flags.h"
#include "launcher/command/flags/slurm.h"
#include "launcher/command/flags/user_file.h"
#include "launcher/model/placement/filters.h"
#include "launcher/model/placement/hostfile.h"
#include "launcher/model/placement/limits.h"

namespace dslaunch {
namespace {

/// What a scheduler's PET_ variables use to tie this command to those on other nodes.
const std::vector<std::string_view> kRendezvousFlags = {
    "nnodes",       "node-rank", "master-addr", "master-port", "rdzv-endpoint",
    "rdzv-backend", "rdzv-conf", "rdzv-id",     "local-addr"};

void DropOutsideRendezvous(Arguments& arguments, const Setting& standalone) {
  const std::string reason = standalone.source + " brings its own rendezvous";
  arguments.IgnoreDefaults(kRendezvousFlags, reason);
  arguments.Ignore({"node-rank", "rdzv-endpoint", "rdzv-backend", "rdzv-conf", "rdzv-id"}, reason);
  if (arguments.Peer() == Owner::kTorchrun) {
    arguments.Ignore({"master-addr", "master-port"}, reason);
  }
  if (const auto no_ssh = arguments.Peek("no-ssh")) {
    RejectTogether(standalone, *no_ssh, "a standalone job joins no other node");
  }
  const auto nnodes = arguments.Peek("nnodes");
  if (nnodes && ParseNodeRange(*nnodes).least > 1 && !arguments.Has("hostfile")) {
    RejectTogether(standalone, *nnodes,
                   "name the nodes with --hostfile, or drop --standalone and run this on each");
  }
}

void ReadRankRequest(Arguments& arguments, v1::RankRequest& request) {
  if (arguments.Has("num-gpus") || arguments.Has("hostfile") || arguments.Has("include") ||
      arguments.Has("exclude")) {
    arguments.IgnoreDefaults({"nproc-per-node"}, "the command line says how many ranks to run");
  } else if (arguments.Peer() == Owner::kTorchrun && !arguments.Has("nproc-per-node")) {
    request.set_rule(v1::RankRequest::EXACTLY);
    request.set_count(1);
  }
  request.set_virtual_local_rank(arguments.Take("virtual-local-rank").has_value());
  const auto gpus = arguments.Take("num-gpus");
  const auto processes = arguments.Take("nproc-per-node");
  if (gpus && processes) RejectTogether(*gpus, *processes, "both count a node's ranks");
  if (gpus) {
    request.set_rule(v1::RankRequest::FIRST_GPUS);
    request.set_count(ParseInteger(*gpus, 1, kMaxRanks));
  }
  if (!processes) return;
  const std::string word = LowerCase(Trim(processes->text));
  if (word == "gpu" || word == "cuda") {
    request.set_rule(v1::RankRequest::EACH_GPU);
  } else if (word == "cpu") {
    request.set_rule(v1::RankRequest::EACH_CPU);
  } else if (word == "auto") {
    request.set_rule(v1::RankRequest::EACH_GPU_OR_CPU);
  } else if (ParseNumber<double>(word)) {
    request.set_rule(v1::RankRequest::EXACTLY);
    request.set_count(ParseInteger(*processes, 1, kMaxRanks));
  } else {
    Reject(*processes, "a number, gpu, cpu or auto (only NVIDIA and AMD GPUs are counted)");
  }
}

void ApplyFilters(Arguments& arguments, JobDescription& job) {
  const auto include = arguments.Take("include");
  const auto exclude = arguments.Take("exclude");
  if (include && exclude) RejectTogether(*include, *exclude, "keep one of them");
  if (include) job.hosts = IncludeHosts(std::move(job.hosts), include->text);
  if (exclude) job.hosts = ExcludeHosts(std::move(job.hosts), exclude->text);
  const auto names_slots = [](const Host& host) {
    return !host.included_slots.empty() || !host.excluded_slots.empty();
  };
  if (job.setup.ranks().rule() == v1::RankRequest::FIRST_GPUS &&
      std::ranges::any_of(job.hosts, names_slots)) {
    RejectTogether(include ? *include : *exclude, {"--num_gpus", ""},
                   "the filter's slots already choose the GPUs");
  }
}

/// deepspeed's --no_ssh: every node reads the same hostfile, and is told which line is its own.
void JoinAsListedHost(Arguments& arguments, JobDescription& job) {
  const auto rank = arguments.Peek("node-rank");
  if (!rank) {
    throw UsageError(
        "joining with a hostfile needs --node_rank N, this node's place in the file from 0; to "
        "start every node from here, drop --no_ssh and --rdzv-endpoint");
  }
  const auto count = static_cast<std::uint32_t>(job.hosts.size());
  const std::string first_host = job.hosts.front().name;
  job.hosts = {job.hosts[ParseInteger(*rank, 0, count - 1)]};
  arguments.Ignore({"rdzv-backend"}, "the hostfile numbers the nodes");
  if (count > 1) {
    ReadJoinFlags(arguments, first_host, job);
  } else {
    arguments.Take("node-rank");
  }
}

void UseHostfile(Arguments& arguments, const Environment& environment,
                 const std::filesystem::path& file, JobDescription& job) {
  const bool joins = arguments.Take("no-ssh") || arguments.Has("rdzv-endpoint") ||
                     (arguments.Has("nnodes") && arguments.Has("node-rank"));
  job.hosts = ParseHostfile(ReadUserFile(file, "hostfile"), file.native());
  ApplyFilters(arguments, job);
  KeepFirstHosts(arguments, job);
  if (joins) {
    JoinAsListedHost(arguments, job);
  } else {
    ReadLauncherFlags(arguments, environment, LaunchMethod::kSsh, job);
  }
}

/// Without a list of nodes, this command runs this machine's ranks: alone, or as one that joins.
void UseThisMachine(Arguments& arguments, JobDescription& job) {
  job.hosts = {Host{.name = "localhost"}};
  ApplyFilters(arguments, job);
  job.hosts.front().name = HostName();

  const bool no_ssh = arguments.Take("no-ssh").has_value();
  for (const std::string_view name : {"num-nodes", "min-elastic-nodes"}) {
    const auto count = arguments.Peek(name);
    if (!count || no_ssh || (name != "num-nodes" && !arguments.Has("elastic-training"))) continue;
    if (ParseInteger(*count, 1, kMaxHosts) > 1) {
      throw UsageError(
          fmt::format("{} {} needs --hostfile FILE to name the nodes", count->source, count->text));
    }
  }
  ReadNodeCount(arguments, job);
  const bool has_room = job.max_nodes + job.spares > 1;
  if (no_ssh && has_room && !arguments.Has("node-rank")) {
    throw UsageError("--no_ssh needs --node_rank N, this node's number from 0");
  }
  // Were each node of `--nnodes 1:4` to run alone, the user would get four copies of the job.
  if (job.min_nodes > 1 || (has_room && HasMeetingPoint(arguments))) {
    arguments.Ignore({"launcher"}, "each joining node is started by its own command");
    ReadJoinFlags(arguments, "127.0.0.1", job);
    return;
  }
  if (job.spares > 0) {
    throw UsageError(fmt::format(
        "--spares {} needs other nodes: name them with --hostfile, or let them join at an "
        "--rdzv-endpoint",
        job.spares));
  }
  if (std::exchange(job.max_nodes, 1) > 1) {
    arguments.Notice("the job stays on one node: others would need --hostfile or --rdzv-endpoint");
  }

  if (arguments.Peer() == Owner::kDeepSpeed && !no_ssh) {
    arguments.Ignore({"master-addr", "node-rank"}, "without a hostfile, the job has one node");
  }
  if (const auto rank = arguments.Take("node-rank"); rank && Trim(rank->text) != "0") {
    Reject(*rank, "0 in a job of one node (--nnodes N says that there are more)");
  }
  CheckLauncherWithoutHosts(arguments);
}

void UseAllocation(Arguments& arguments, const Environment& environment,
                   const Allocation& allocation, JobDescription& job) {
  if (IsAllHere(allocation)) {
    job.hosts = {Host{.name = "localhost", .slots = SlotsHere(allocation)}};
    ApplyFilters(arguments, job);
    job.hosts.front().name = allocation.this_node;
    KeepFirstHosts(arguments, job);
    arguments.Ignore({"launcher"}, "the allocation is this machine");
    return;
  }
  const JobResources resources = ResourcesOfStep(allocation, environment);
  job.hosts = AllocatedHosts(arguments, allocation, resources.gpus);
  ApplyFilters(arguments, job);
  KeepFirstHosts(arguments, job);
  StartThroughSlurm(arguments, environment, allocation, resources, job);
}

/// As in `srun torchrun --rdzv-endpoint ...`, where the user has already tied the nodes together.
bool NamesRendezvous(const Arguments& arguments) {
  return arguments.Has("rdzv-endpoint") || arguments.Has("node-rank") || arguments.Has("no-ssh");
}

/// A torchrun command line starts one node, so it must not wake a whole cluster by this file.
bool WantsDefaultHostfile(const Arguments& arguments) {
  if (arguments.Peer()) return arguments.Peer() == Owner::kDeepSpeed;
  return !arguments.HasFlagOf(Owner::kTorchrun);
}

}  // namespace

void ReadNodeFlags(Arguments& arguments, const Environment& environment, JobDescription& job,
                   const std::filesystem::path& default_hostfile) {
  const bool wants_default_hostfile = WantsDefaultHostfile(arguments);
  const auto standalone = arguments.Take("standalone");
  if (standalone) DropOutsideRendezvous(arguments, *standalone);
  if (arguments.Has("hostfile") && !arguments.Has("no-ssh")) {
    arguments.IgnoreDefaults(kRendezvousFlags, "the hostfile names the nodes");
  }
  CheckRendezvousBackend(arguments);
  ReadRankRequest(arguments, *job.setup.mutable_ranks());

  // The first source of nodes wins.
  const auto allocation = standalone ? std::nullopt : FindAllocation(environment);
  const bool names_rendezvous = NamesRendezvous(arguments);
  if (const auto hostfile = arguments.Take("hostfile")) {
    UseHostfile(arguments, environment, hostfile->text, job);
  } else if (allocation && !names_rendezvous) {
    UseAllocation(arguments, environment, *allocation, job);
  } else if (!standalone && wants_default_hostfile && IsFile(default_hostfile)) {
    arguments.Notice(fmt::format("using the hosts of {}; --standalone keeps to this machine",
                                 default_hostfile.native()));
    UseHostfile(arguments, environment, default_hostfile, job);
  } else {
    UseThisMachine(arguments, job);
  }

  // A task whose rendezvous is its own is as independent as a --standalone one.
  if (allocation && (!names_rendezvous || job.method != LaunchMethod::kLocal)) {
    AvoidRepeatedRanks(arguments, *allocation, job);
  }
  if (job.method != LaunchMethod::kJoin) ReadMasterFlags(arguments, job);
  if (job.min_nodes < job.max_nodes) ReadRendezvousConf(arguments, job);
  if (const auto id = arguments.Take("rdzv-id")) job.run_id = id->text;
  if (const auto name = arguments.Take("interface")) job.interface = name->text;
  if (const auto most = arguments.Take("fan-out")) job.fan_out = ParseInteger(*most, 2, kMaxHosts);
}

}  // namespace dslaunch
