#include "launcher/coordinator/reach/reach.h"

#include <algorithm>

#include "launcher/model/description/job_description.h"

namespace dslaunch {

std::optional<std::size_t> CrowdOf(const JobDescription& job) {
  const std::size_t node_count = std::max<std::size_t>(job.hosts.size(), job.max_nodes);
  if (node_count <= job.fan_out) return std::nullopt;
  return job.fan_out + (node_count / job.fan_out);
}

}  // namespace dslaunch
