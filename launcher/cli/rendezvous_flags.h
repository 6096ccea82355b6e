#pragma once

#include <cstdint>

#include "launcher/cli/arguments.h"
#include "launcher/cli/job_description.h"

// The flags that say where a job's nodes meet. They mean one thing when the user starts every node
// and another when we do.

namespace dslaunch {

/// --nnodes N, or MIN:MAX.
struct NodeRange {
  std::uint32_t least = 1;
  std::uint32_t most = 1;
};

[[nodiscard]] NodeRange ParseNodeRange(const Setting& setting);

/// Takes --nnodes, and returns the one count that the job will have. Without the flag, that is 1.
[[nodiscard]] std::uint32_t TakeNodeCount(Arguments& arguments);

/// Whether --rdzv-endpoint names a machine that other nodes could reach.
[[nodiscard]] bool HasOutsideEndpoint(const Arguments& arguments);

/// Throws UsageError for a backend that dslaunch does not have.
void CheckRendezvousBackend(const Arguments& arguments);

/// Makes the job one that `node_count` nodes join. They meet on `default_host` unless a flag says.
void ReadJoinFlags(Arguments& arguments, std::uint32_t node_count, const std::string& default_host,
                   JobDescription& job);

/// For any other job: MASTER_ADDR and MASTER_PORT, if the user chose them.
void ReadMasterFlags(Arguments& arguments, JobDescription& job);

}  // namespace dslaunch
