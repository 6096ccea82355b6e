#pragma once

#include <memory>
#include <string>

#include "launcher/coordinator/fleet.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Chooses how each node's agent starts. It forks those on this machine, so the process must still
/// have one thread. `joining` takes the other nodes of a joined job.
[[nodiscard]] Fleet::Options PlanFleet(boost::asio::io_context& io, const JobDescription& job,
                                       const std::string& job_id,
                                       std::unique_ptr<Reach> joining = nullptr);

}  // namespace dslaunch
