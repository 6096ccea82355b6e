#pragma once

#include <span>

#include "worker/distributed/job.h"

namespace dslaunch::worker::detection {

/// Collective. Runs the tasks that the command line names, in order.
void RunTasks(Job& job, std::span<const char* const> arguments);

}  // namespace dslaunch::worker::detection
