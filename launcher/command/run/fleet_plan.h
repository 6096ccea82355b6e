#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "dslaunch/v1/council.pb.h"
#include "launcher/base/system.h"
#include "launcher/coordinator/fleet.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/council/calls.h"

namespace dslaunch {

/// Chooses how each node's agent starts. It forks those on this machine, so the process must still
/// have one thread. `joining` takes the other nodes of a joined job.
[[nodiscard]] Fleet::Options PlanFleet(boost::asio::io_context& io, const JobDescription& job,
                                       const std::string& job_id,
                                       std::unique_ptr<Reach> joining = nullptr,
                                       const std::string& socket_secret = RandomHex(32));

/// What this machine's ssh makes of one of the job's hosts. Empty unless the job uses ssh.
[[nodiscard]] std::string SampleSshDestination(const JobDescription& job);

/// What a successor has to go on. The referents outlive its fleet.
struct FleetLegacy {
  const internal::Charter* charter;
  Porter* porter;
  std::uint64_t epoch;
  bool is_at_home;
};

/// For agents that are already running, and call their new coordinator. That starts lost nodes as
/// the first one did, if it can. On the launching machine it can also connect to running ones.
[[nodiscard]] Fleet::Options ResumeFleet(boost::asio::io_context& io, const JobDescription& job,
                                         const std::string& job_id, const FleetLegacy& legacy);

}  // namespace dslaunch
