#pragma once

#include <functional>
#include <string>

#include "launcher/command/takeover/office.h"
#include "launcher/coordinator/fleet.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// Runs the job, and returns or exits with its status. Throws if the job cannot begin.
[[nodiscard]] int RunJob(const JobDescription& job);

struct CoordinatorSetup {
  Office* office = nullptr;  ///< Null unless the job outlives its coordinator.
  /// Runs before the coordinator does.
  std::function<void(const Frontend&)> on_frontend;
  std::function<void(int)> on_stop_signal;
  std::function<void()> before_exit;
};

/// Coordinates the job to its end, and exits with its status.
[[noreturn]] void Coordinate(EventLoop& loop, const JobDescription& job, const std::string& job_id,
                             Fleet::Options fleet, const CoordinatorSetup& setup);

}  // namespace dslaunch
