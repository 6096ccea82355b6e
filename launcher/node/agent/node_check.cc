#include "launcher/node/agent/node_check.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/node/agent/plan/node_plan.h"
#include "launcher/node/agent/probes.h"
#include "launcher/node/devices/gpus.h"
#include "launcher/wire/streams/greeting.h"

namespace dslaunch {

CheckedNode CheckNode(const v1::NodeSetup& setup) {
  std::shared_ptr<const NodePlan> plan;
  v1::Checked found;
  found.set_version(MakeGreeting().version());
  found.set_network_id(NetworkId());

  const std::string& folder = setup.working_directory();
  if (!folder.empty() && ::access(folder.c_str(), X_OK) != 0) {
    found.set_directory_problem("cannot enter " + folder + ": " + ErrnoText(errno));
  } else {
    try {
      plan = std::make_shared<const NodePlan>(setup, CurrentEnvironment());
      found.set_rank_count(plan->RankCount());
    } catch (const NodeProblem& problem) {
      found.set_plan_problem(problem.what());
      found.set_plan_exit_status(problem.ExitStatus());
    }
  }

  const GpuSurvey survey = SurveyGpus();
  found.set_gpu_count(static_cast<std::uint32_t>(survey.gpus.size()));
  found.set_gpu_problem(survey.failure);

  std::error_code error;
  const std::filesystem::space_info shm = std::filesystem::space("/dev/shm", error);
  found.set_shm_free_bytes(error ? 0 : shm.available);

  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  found.set_open_file_limit(limit.rlim_max);
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur != RLIM_INFINITY) found.set_locked_memory_limit_bytes(limit.rlim_cur);
  return {.found = found, .plan = plan};
}

}  // namespace dslaunch
