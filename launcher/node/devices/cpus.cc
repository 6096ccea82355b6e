#include "launcher/node/devices/cpus.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <set>

#include "launcher/base/errors.h"
#include "launcher/base/system_files.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/source.h"
#include "launcher/node/devices/cgroups.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

/// In whole CPUs, rounded up. "max" and -1 mean no limit.
std::uint64_t QuotaOf(std::string_view quota_text, std::string_view period_text) {
  const auto quota = ParseNumber<std::uint64_t>(quota_text);
  const auto period = ParseNumber<std::uint64_t>(period_text);
  if (!quota || !period || *period == 0) return kMaxCpus;
  return (*quota + *period - 1) / *period;
}

std::uint64_t QuotaIn(const fs::path& group, bool is_v2) {
  if (!is_v2) {
    return QuotaOf(ReadSystemFile(group / "cpu.cfs_quota_us"),
                   ReadSystemFile(group / "cpu.cfs_period_us"));
  }
  const std::string text = ReadSystemFile(group / "cpu.max");
  const std::vector<std::string_view> words = Split(text, ' ');
  return QuotaOf(words.front(), words.back());
}

std::uint32_t CgroupQuota(const fs::path& root) {
  std::uint64_t tightest = kMaxCpus;
  for (const Cgroup& group : OwnCgroups("cpu", root)) {
    tightest = std::min(tightest, QuotaIn(group.folder, group.is_v2));
  }
  return static_cast<std::uint32_t>(tightest);
}

std::uint32_t CountCores(const std::vector<std::uint32_t>& cpus, const fs::path& root) {
  std::set<std::string> cores;
  for (const std::uint32_t cpu : cpus) {
    const std::string siblings = ReadSystemFile(
        root / fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return static_cast<std::uint32_t>(cores.size());
}

}  // namespace

std::vector<std::uint32_t> AllowedCpus() {
  std::vector<cpu_set_t> mask(kMaxCpus / CPU_SETSIZE);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (::sched_getaffinity(0, bytes, mask.data()) != 0) ThrowErrno("cannot read the CPU affinity");
  const auto count = static_cast<std::size_t>(CPU_COUNT_S(bytes, mask.data()));
  std::vector<std::uint32_t> cpus;
  for (std::uint32_t cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

CpuAllowance MeasureCpus(const std::vector<std::uint32_t>& cpus, const fs::path& root) {
  const std::uint32_t quota = std::max(CgroupQuota(root), 1U);
  return {.threads = std::clamp(static_cast<std::uint32_t>(cpus.size()), 1U, quota),
          .cores = std::clamp(CountCores(cpus, root), 1U, quota)};
}

}  // namespace dslaunch
