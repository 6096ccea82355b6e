#include "launcher/command/flags/node_count.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/limits.h"

namespace dslaunch {
namespace {

/// deepspeed's, for its elastic agent.
constexpr std::uint32_t kElasticRestarts = 100;

/// What the flags ask for, before the hosts are counted.
struct Wanted {
  std::optional<Setting> least_from;  ///< Unset if the job must have all that it can.
  std::optional<Setting> most_from;   ///< Unset for as many as there are.
  NodeRange range;
};

void TakeElasticFlags(Arguments& arguments, const Setting& elastic, Wanted& wanted) {
  if (!wanted.least_from) wanted.least_from = elastic;
  if (const auto most = arguments.Take("max-elastic-nodes")) {
    if (wanted.most_from) RejectTogether(*wanted.most_from, *most, "both count the nodes");
    wanted.most_from = most;
    wanted.range.most = ParseInteger(*most, 1, kMaxHosts);
  }
  if (const auto least = arguments.Take("min-elastic-nodes")) {
    wanted.least_from = least;
    wanted.range.least = ParseInteger(*least, 1, wanted.most_from ? wanted.range.most : kMaxHosts);
  }
}

Wanted TakeWanted(Arguments& arguments, JobDescription& job) {
  const auto num_nodes = arguments.Take("num-nodes");
  const auto nnodes = arguments.Take("nnodes");
  if (num_nodes && nnodes) RejectTogether(*num_nodes, *nnodes, "both count the nodes");
  Wanted wanted{.least_from = nnodes, .most_from = nnodes ? nnodes : num_nodes};
  if (nnodes) wanted.range = ParseNodeRange(*nnodes);
  if (num_nodes) wanted.range.most = ParseInteger(*num_nodes, 1, kMaxHosts);
  if (const auto elastic = arguments.Take("elastic-training")) {
    TakeElasticFlags(arguments, *elastic, wanted);
    job.max_restarts = kElasticRestarts;
  }
  if (const auto spares = arguments.Take("spares")) {
    job.spares = ParseInteger(*spares, 0, kMaxHosts);
  }
  return wanted;
}

}  // namespace

NodeRange ParseNodeRange(const Setting& setting) {
  const std::vector<std::string> ends = SplitList(setting.text, ':');
  const auto least = ParseNumber<std::uint32_t>(ends.front());
  const auto most = ParseNumber<std::uint32_t>(ends.back());
  if (ends.size() > 2 || !least || !most || *least == 0 || *least > *most || *most > kMaxHosts) {
    Reject(setting, fmt::format("N or MIN:MAX, from 1 to {}", kMaxHosts));
  }
  return {*least, *most};
}

void KeepFirstHosts(Arguments& arguments, JobDescription& job) {
  const Wanted wanted = TakeWanted(arguments, job);
  const std::string hosts = Count(job.hosts.size(), "host");
  const std::uint32_t working = wanted.most_from ? wanted.range.most : wanted.range.least;
  if (job.spares > 0 && job.hosts.size() < working + job.spares) {
    throw UsageError(fmt::format(
        "--spares {} beside {} takes {} hosts, and the job has {}; add hosts, or ask for fewer",
        job.spares, Count(working, "working node"), working + job.spares, hosts));
  }
  job.max_nodes = static_cast<std::uint32_t>(job.hosts.size()) - job.spares;
  if (wanted.least_from && job.max_nodes < wanted.range.least) {
    Reject(*wanted.least_from, "no more than the job's " + hosts);
  }
  if (const auto& most = wanted.most_from) {
    if (job.max_nodes < wanted.range.most) {
      arguments.Notice(fmt::format("{} {}: the job has only {}", most->source, most->text, hosts));
    }
    job.max_nodes = std::min(job.max_nodes, wanted.range.most);
  }
  job.min_nodes = wanted.least_from ? wanted.range.least : job.max_nodes;
  job.hosts.resize(job.max_nodes + job.spares);
}

void ReadNodeCount(Arguments& arguments, JobDescription& job) {
  const Wanted wanted = TakeWanted(arguments, job);
  job.max_nodes = std::max(wanted.range.least, wanted.range.most);
  job.min_nodes = wanted.least_from ? wanted.range.least : job.max_nodes;
}

}  // namespace dslaunch
