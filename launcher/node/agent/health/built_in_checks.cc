#include "launcher/node/agent/health/built_in_checks.h"

#include <fmt/format.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/base/proc.h"
#include "launcher/base/system.h"
#include "launcher/model/placement/visible_gpus.h"
#include "launcher/node/devices/gpus.h"

namespace dslaunch {
namespace {

/// What is wrong with the folder's disk. One that is read-only by design always looks full.
std::string DescribeDisk(const std::string& folder) {
  struct statvfs disk{};
  if (::statvfs(folder.c_str(), &disk) != 0) {
    const int error = errno;
    return error == EIO || error == ESTALE || error == ENOTCONN ? "fails: " + ErrnoText(error) : "";
  }
  if ((disk.f_flag & ST_RDONLY) != 0) return "";
  const auto free_blocks = ::geteuid() == 0 ? disk.f_bfree : disk.f_bavail;
  // File systems without a limit give totals of 0.
  const bool is_full =
      (disk.f_blocks > 0 && free_blocks == 0) || (disk.f_files > 0 && disk.f_ffree == 0);
  return is_full ? "is full" : "";
}

std::string DoubtDisks(const Environment& environment) {
  if (const std::string problem = DescribeDisk("."); !problem.empty()) {
    return "the disk of the working directory " + problem;
  }
  const std::string temporary = Lookup(environment, "TMPDIR").value_or("/tmp");
  for (const std::string& folder : {temporary, std::string("/dev/shm")}) {
    if (const std::string problem = DescribeDisk(folder); !problem.empty()) {
      return fmt::format("the disk of {} {}", folder, problem);
    }
  }
  if (::access(".", W_OK) == 0 || ::access(temporary.c_str(), W_OK) == 0) return "";
  return fmt::format("neither the working directory nor {} can be written to", temporary);
}

/// NVIDIA's GPUs that the plan gave to the job, by the driver's number.
std::map<std::size_t, Gpu> PlannedGpus(const NodePlan& plan) {
  std::map<std::size_t, Gpu> gpus;
  for (const auto& card : plan.ChosenDevices().cards) {
    if (card && !plan.Gpus()[*card].is_amd && !plan.Gpus()[*card].uuid.empty()) {
      gpus.emplace(*card, plan.Gpus()[*card]);
    }
  }
  return gpus;
}

std::map<std::size_t, Gpu> GpusInSight(const GpuSurvey& survey, const Environment& environment) {
  std::map<std::size_t, Gpu> gpus;
  const VisibleGpus visible(survey.gpus, environment);
  for (const std::string& name : visible.Given()) {
    if (const auto card = visible.Find(name)) gpus.emplace(*card, survey.gpus[*card]);
  }
  return gpus;
}

BuiltInFindings ExamineGpus(const NodePlan& plan, bool is_thorough) {
  v1::Health health;
  std::map<std::size_t, Gpu> gpus = PlannedGpus(plan);
  const auto listed = DeviceList(plan.BaseEnvironment(), kCudaDevices);
  if (gpus.empty() && (!is_thorough || (listed && listed->empty()))) return {};
  const GpuSurvey survey = SurveyGpus();
  if (!survey.failure.empty()) {
    // CUDA may still work, as when NVML has been upgraded past the kernel's module.
    health.set_doubt("the NVIDIA driver does not answer: " + survey.failure);
    return {.health = health};
  }
  for (const auto& [index, gpu] : gpus) {
    if (std::ranges::count(survey.gpus, gpu.uuid, &Gpu::uuid) > 0) continue;
    health.set_failure(fmt::format("GPU {} is lost; see nvidia-smi", index));
    return {.health = health, .has_seen_gpus = true};
  }
  if (gpus.empty()) gpus = GpusInSight(survey, plan.BaseEnvironment());
  if (gpus.empty()) return {.health = health, .has_seen_gpus = true};
  const std::map<std::string, std::string> errors = FindGpuMemoryErrors();
  for (const auto& [index, gpu] : gpus) {
    if (!gpu.failure.empty()) {
      health.set_doubt(fmt::format("GPU {} has failed: {}", index, gpu.failure));
    } else if (const auto error = errors.find(gpu.uuid); error != errors.end()) {
      health.set_doubt(fmt::format("GPU {} {}", index, error->second));
    }
  }
  return {.health = health, .has_seen_gpus = true};
}

}  // namespace

BuiltInFindings RunBuiltInChecks(const NodePlan& plan, bool is_thorough) {
  BuiltInFindings found = ExamineGpus(plan, is_thorough);
  if (found.health.doubt().empty()) found.health.set_doubt(DoubtDisks(plan.BaseEnvironment()));
  return found;
}

void RefuseEarlierRanks(const v1::Prepare& order) {
  if (order.returns_to_job().empty()) return;
  // A lease is no proof on a machine that was paused, or whose keeper was killed with its agent.
  const std::string job = fmt::format("{0}DSLAUNCH_JOB_ID={1}{0}", '\0', order.returns_to_job());
  const std::string host = fmt::format("{0}DSLAUNCH_HOST={1}{0}", '\0', order.host());
  for (const int pid : ListIds("/proc")) {
    const std::string variables = '\0' + ReadProc(pid, "environ");
    if (variables.find(job) == std::string::npos || variables.find(host) == std::string::npos) {
      continue;
    }
    throw NodeProblem(exit_status::kLauncher,
                      fmt::format("process {} of an earlier attempt still runs there", pid));
  }
}

}  // namespace dslaunch
