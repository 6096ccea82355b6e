#pragma once

#include <cstdint>

#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

// How many nodes work, and how many stand by: min_nodes, max_nodes and spares.

namespace dslaunch {

/// --nnodes N, or MIN:MAX.
struct NodeRange {
  std::uint32_t least = 1;
  std::uint32_t most = 1;
};

[[nodiscard]] NodeRange ParseNodeRange(const Setting& setting);

/// Cuts job.hosts down to those that work, followed by the spares.
void KeepFirstHosts(Arguments& arguments, JobDescription& job);

/// For a job with no list of hosts.
void ReadNodeCount(Arguments& arguments, JobDescription& job);

}  // namespace dslaunch
