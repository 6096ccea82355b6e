#include "launcher/client/shield/shield.h"

#include <strings.h>
#include <unistd.h>

#include <fstream>
#include <iomanip>
#include <optional>
#include <sstream>
#include <string>

#include "launcher/base/process_stat.h"
#include "launcher/base/system.h"

namespace dslaunch {
namespace {

bool IsWord(const std::string& text, const char* word) {
  return ::strcasecmp(text.c_str(), word) == 0;
}

/// The last value that a file of Slurm's gives the setting, or one that it includes.
std::string SlurmSetting(const std::filesystem::path& path, const char* name, int depth = 0) {
  constexpr int kDeepestInclude = 4;
  std::string value;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    line = line.substr(0, line.find('#'));
    const std::size_t equals = line.find('=');
    if (equals != std::string::npos) line[equals] = ' ';
    std::string key;
    std::string word;
    std::istringstream(line) >> key >> std::quoted(word);
    if (IsWord(key, name)) value = word;
    if (IsWord(key, "Include") && depth < kDeepestInclude) {
      const std::string included = SlurmSetting(path.parent_path() / word, name, depth + 1);
      if (!included.empty()) value = included;
    }
  }
  return value;
}

/// The daemon of the step that we run in, which is who signals it.
std::optional<pid_t> FindStepDaemon() {
  auto ancestor = ReadStat(::getppid());
  while (ancestor && ancestor->name != "slurmstepd") ancestor = ReadStat(ancestor->parent);
  return ancestor ? std::optional(ancestor->pid) : std::nullopt;
}

/// The variable's colon-separated list, with `item` in it.
std::string ListWith(const Environment& environment, const char* name, const std::string& item) {
  const std::optional<std::string> list = Lookup(environment, name);
  if (!list) return item;
  return list->find(item) == std::string::npos ? *list + ":" + item : *list;
}

std::string FindSigtermFilter() {
  constexpr const char* kName = "dslaunch/libdslaunch_sigterm_filter.so";
  const std::filesystem::path prefix = OwnExecutable().parent_path().parent_path();
  for (const char* in_wheel : {"libexec", "data/libexec"}) {
    if (::access((prefix / in_wheel / kName).c_str(), R_OK) == 0) return prefix / in_wheel / kName;
  }
  return prefix / "lib" / kName;
}

}  // namespace

bool SlurmSignalsEveryProcess(const std::filesystem::path& slurm_conf) {
  // proctrack/pgid misses our children, which have groups of their own. proctrack/cgroup signals
  // only the tasks, unless it is told otherwise.
  if (SlurmSetting(slurm_conf, "ProctrackType").ends_with("linuxproc")) return true;
  const std::string children =
      SlurmSetting(slurm_conf.parent_path() / "cgroup.conf", "SignalChildrenProcesses");
  return IsWord(children, "yes") || IsWord(children, "true") || children == "1";
}

Environment ShieldVariables(const Environment& environment) {
  const Environment ours = CurrentEnvironment();
  if (!ours.contains("SLURM_JOB_ID") || Lookup(environment, "DSLAUNCH_SHIELD") == "0") return {};
  const std::optional<pid_t> daemon = FindStepDaemon();
  if (!daemon ||
      !SlurmSignalsEveryProcess(Lookup(ours, "SLURM_CONF").value_or("/etc/slurm/slurm.conf"))) {
    return {};
  }
  const std::string filter = FindSigtermFilter();
  // LD_PRELOAD has no way to quote its separators.
  if (::access(filter.c_str(), R_OK) != 0 || filter.find_first_of(" :") != std::string::npos) {
    return {};
  }
  return {{"LD_PRELOAD", ListWith(environment, "LD_PRELOAD", filter)},
          // Or a program that was built with AddressSanitizer would refuse to start.
          {"ASAN_OPTIONS", ListWith(environment, "ASAN_OPTIONS", "verify_asan_link_order=0")},
          {"DSLAUNCH_SHIELD_FROM", std::to_string(*daemon)}};
}

}  // namespace dslaunch
