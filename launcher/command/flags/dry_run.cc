#include "launcher/command/flags/dry_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "launcher/base/errors.h"
#include "launcher/base/redaction.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/devices.h"
#include "launcher/model/placement/env_file.h"
#include "launcher/model/placement/rank_setup.h"
#include "launcher/node/devices/cpus.h"
#include "launcher/node/devices/gpus.h"

namespace dslaunch {
namespace {

/// The text is built in memory. This is enough for about 100,000 ranks.
constexpr std::size_t kLongestText = std::size_t{64} << 20U;

/// A node asked for more ranks than this is taken to run them on CPUs.
constexpr std::size_t kMostAssumedGpus = 128;

/// One node as it would be, or as it is assumed to be.
struct NodePreview {
  v1::NodeSetup setup;
  Environment environment;
  Devices devices;
};

std::string_view DescribeMethod(const JobDescription& job) {
  switch (job.method) {
    case LaunchMethod::kSsh:
      return "this machine directly and any other over ssh";
    case LaunchMethod::kDaemon:
      return "through their daemons";
    case LaunchMethod::kSrun:
      return "through srun";
    case LaunchMethod::kJoin:
      return "each started by its own command";
    case LaunchMethod::kLocal:
      break;
  }
  return job.setup.rehearsal() ? "rehearsed on this machine" : "this machine";
}

std::string Assignment(std::string_view name, std::string_view value) {
  return fmt::format("{}={}", name, ShellQuote(RedactVariable(name, value)));
}

class DryRun {
 public:
  DryRun(const JobDescription& job, const Environment& environment)
      : job_(&job), environment_(&environment), cpus_(MeasureCpus()) {}

  std::string Describe() {
    std::uint32_t listed_ranks = 0;
    for (NodeId node = 0; node < WorkingHosts(); ++node) {
      const Devices devices = Preview(node).devices;
      listed_ranks += devices.rank_count;
      node_notices_.insert(devices.notices.begin(), devices.notices.end());
    }
    v1::Assignment assignment = FirstAssignment(listed_ranks);
    std::string text = Redact(Heading(assignment)) + CarriedVariables();
    if (job_->join.node_rank >= job_->max_nodes) return text + "\nThis node is a spare.\n";
    for (NodeId node = 0; node < WorkingHosts(); ++node) {
      const NodePreview preview = Preview(node);
      assignment.set_host(job_->hosts[node].name);
      const NodeContext context{preview.setup, assignment, preview.devices, preview.environment,
                                cpus_.cores};
      for (std::uint32_t i = 0; i < preview.devices.rank_count; ++i) {
        if (text.size() > kLongestText) {
          return text +
                 fmt::format("\nRanks from {} on are left out: this text is limited to {} MiB.\n",
                             assignment.first_rank() + i, kLongestText >> 20U);
        }
        text += DescribeRank(context, i);
      }
      assignment.set_first_rank(assignment.first_rank() + preview.devices.rank_count);
      assignment.set_node_rank(assignment.node_rank() + 1);
    }
    return text;
  }

 private:
  [[nodiscard]] std::uint32_t WorkingHosts() const {
    return job_->method == LaunchMethod::kJoin ? 1 : job_->max_nodes;
  }

  [[nodiscard]] std::string DescribeReserves() const {
    std::string text;
    if (job_->min_nodes < job_->max_nodes) {
      text = fmt::format("Elastic: it runs on as few as {}.\n", Count(job_->min_nodes, "node"));
    }
    if (job_->spares == 0) return text;
    std::vector<std::string> spares;
    for (NodeId node = WorkingHosts(); node < job_->hosts.size(); ++node) {
      spares.push_back(job_->hosts[node].name);
    }
    if (spares.empty()) spares.push_back(Count(job_->spares, "more node"));
    return text + fmt::format("Spares, with no ranks until a node is lost: {}.\n",
                              fmt::join(spares, ", "));
  }

  [[nodiscard]] bool IsHere(NodeId node) const {
    if (job_->method == LaunchMethod::kLocal || job_->method == LaunchMethod::kJoin) return true;
    const std::string& name = job_->hosts[node].name;
    return job_->method == LaunchMethod::kSsh &&
           (name == "localhost" || name == "127.0.0.1" || name == "::1" || name == host_name_);
  }

  const GpuSurvey& OwnGpus() {
    if (!survey_) survey_ = SurveyGpus();
    return *survey_;
  }

  /// As many as the request implies, else as many as this machine has.
  std::size_t AssumedGpuCount(const v1::RankRequest& request) {
    std::size_t count = request.has_count() ? request.count() : OwnGpus().gpus.size();
    if (request.rule() == v1::RankRequest::EACH_GPU) count = std::max<std::size_t>(count, 1);
    for (const std::size_t slot : request.included_slots()) count = std::max(count, slot + 1);
    if (!request.has_count()) {
      for (const std::size_t slot : request.excluded_slots()) count = std::max(count, slot + 2);
    }
    return count <= kMostAssumedGpus ? count : 0;
  }

  NodePreview Preview(NodeId node) {
    const bool is_here = IsHere(node);
    NodePreview preview{.setup = job_->SetupFor(node, is_here)};
    if (is_here) preview.environment = *environment_;
    ApplyVariables(preview.setup, preview.environment);
    Hardware hardware{.cpus = cpus_};
    if (!is_here) {
      has_remote_nodes_ = true;
      hardware.gpus.resize(AssumedGpuCount(preview.setup.ranks()));
    } else if (NeedsGpus(preview.setup, preview.environment)) {
      hardware.gpus = OwnGpus().gpus;
      if (!OwnGpus().failure.empty()) throw std::runtime_error(OwnGpus().failure);
    }
    try {
      preview.devices = ChooseDevices(preview.setup, preview.environment, hardware);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("{}: {}", job_->hosts[node].name, error.what()));
    }
    return preview;
  }

  [[nodiscard]] v1::Assignment FirstAssignment(std::uint32_t listed_ranks) const {
    v1::Assignment assignment;
    assignment.set_job_id("<job id>");
    assignment.set_run_id(job_->run_id.empty() ? assignment.job_id() : job_->run_id);
    assignment.set_attempt(1);
    assignment.set_max_restarts(job_->max_restarts);
    assignment.set_world_size(listed_ranks);
    assignment.set_node_count(job_->max_nodes);
    assignment.set_interface(job_->interface);
    assignment.set_master_port(job_->master_port.value_or(0));
    assignment.set_master_address(job_->master_address);
    if (job_->master_address.empty()) {
      assignment.set_master_address(job_->method == LaunchMethod::kLocal ? "127.0.0.1"
                                                                         : "<the node of rank 0>");
    }
    if (job_->method == LaunchMethod::kJoin) {
      assignment.set_node_rank(job_->join.node_rank.value_or(0));
      assignment.set_world_size(listed_ranks * job_->join.node_count);
      assignment.set_first_rank(listed_ranks * assignment.node_rank());
    }
    return assignment;
  }

  [[nodiscard]] std::string Heading(const v1::Assignment& assignment) const {
    std::string text = fmt::format("Dry run: {} on {}, {}. Nothing was started or contacted.\n",
                                   Count(assignment.world_size(), "rank"),
                                   Count(assignment.node_count(), "node"), DescribeMethod(*job_));
    text += DescribeReserves();
    if (job_->method == LaunchMethod::kJoin) {
      text += fmt::format("The nodes meet at {}, port {}.\n", job_->join.host, job_->join.port);
      text += fmt::format("Assumed: every node runs as many ranks as this one{}.\n",
                          job_->join.node_rank ? "" : ", which comes first");
    }
    if (job_->method == LaunchMethod::kSsh && !job_->launcher_args.empty()) {
      text += fmt::format("ssh gets: {}\n", ShellJoin(job_->launcher_args));
    }
    if (has_remote_nodes_) {
      text +=
          "Assumed: other nodes have this machine's cores, and a GPU for each rank asked of them\n"
          "(else this machine's GPUs). `dslaunch check` asks them.\n";
    }
    if (!job_->setup.venv_script().empty()) text += "Assumed: --venv_script changes nothing.\n";
    for (const std::string& notice : job_->notices) text += fmt::format("Note: {}\n", notice);
    for (const std::string& notice : node_notices_) text += fmt::format("Note: {}\n", notice);
    return text + fmt::format("Working directory: {}\n", job_->working_directory.native());
  }

  [[nodiscard]] std::string CarriedVariables() const {
    const auto list = [](std::string_view title, const auto& variables) {
      std::string text = variables.empty() ? "" : fmt::format("\n{}:\n", title);
      for (const v1::Variable& variable : variables) {
        text += fmt::format("  {}\n", Assignment(variable.name(), variable.value()));
      }
      return text;
    };
    const bool forwards = has_remote_nodes_ || job_->setup.rehearsal();
    return (forwards ? list("Carried to other nodes", job_->forwarded_variables) : "") +
           list("Set on every node", job_->setup.variables());
  }

  [[nodiscard]] static std::string DescribeRank(const NodeContext& node, std::uint32_t index) {
    Environment variables = RankVariables(node, index);
    if (node.assignment.master_port() == 0) variables["MASTER_PORT"] = "<a free port>";
    std::string devices = "no GPU is chosen";
    if (const auto visible = Lookup(variables, "CUDA_VISIBLE_DEVICES")) {
      devices = "GPUs " + *visible;
    } else if (!node.devices.gpus.empty()) {
      devices = fmt::format("GPUs {}", fmt::join(node.devices.gpus, ","));
    }
    std::string text = fmt::format("\nrank {} on {}\n  devices: {}\n  command: {}\n",
                                   node.assignment.first_rank() + index, node.assignment.host(),
                                   devices, ShellJoin(RedactCommand(RankArgv(node, index))));
    for (const auto& [name, value] : variables) {
      text += fmt::format("  {}\n", Assignment(name, value));
    }
    return text;
  }

  const JobDescription* job_;
  const Environment* environment_;
  std::string host_name_ = HostName();
  CpuAllowance cpus_;
  std::optional<GpuSurvey> survey_;
  std::set<std::string> node_notices_;
  bool has_remote_nodes_ = false;
};

}  // namespace

std::string DescribeDryRun(const JobDescription& job, const Environment& environment) {
  return DryRun(job, environment).Describe();
}

}  // namespace dslaunch
