#include "launcher/model/job/policy.h"

namespace dslaunch {

JobPolicy PolicyOf(const JobDescription& job) {
  const bool outlives_nodes = job.min_nodes < job.max_nodes || job.spares > 0;
  return {.timeout = job.timeouts.job,
          .hang_timeout = job.timeouts.hang,
          .start_up_timeout = job.timeouts.start_up,
          .first_step_timeout = job.timeouts.first_step,
          .shutdown_timeout = job.timeouts.shutdown,
          .background_timeout = job.timeouts.background,
          .start_timeout = job.timeouts.start,
          .last_call = job.timeouts.last_call,
          .lease = job.timeouts.heartbeat,
          .min_nodes = job.min_nodes,
          .max_nodes = job.max_nodes,
          .outlives_nodes = outlives_nodes,
          .is_open = job.method == LaunchMethod::kJoin && (outlives_nodes || job.max_restarts > 0),
          .max_restarts = job.max_restarts,
          .fatal_exit_codes = job.fatal_exit_codes};
}

}  // namespace dslaunch
