#pragma once

#include <string>

#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/job_description.h"

// The flags that say where a job's nodes meet. They mean one thing when the user starts every node
// and another when we do.

namespace dslaunch {

/// Whether the flags tell other nodes where to find this job.
[[nodiscard]] bool HasMeetingPoint(const Arguments& arguments);

/// Throws UsageError for a backend that dslaunch does not have.
void CheckRendezvousBackend(const Arguments& arguments);

/// Makes the job one that max_nodes and its spares join, on `default_host` unless a flag says.
void ReadJoinFlags(Arguments& arguments, const std::string& default_host, JobDescription& job);

/// --rdzv-conf, which ReadJoinFlags reads too.
void ReadRendezvousConf(Arguments& arguments, JobDescription& job);

/// For any other job: MASTER_ADDR and MASTER_PORT, if the user chose them.
void ReadMasterFlags(Arguments& arguments, JobDescription& job);

}  // namespace dslaunch
