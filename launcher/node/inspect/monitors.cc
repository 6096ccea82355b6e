#include "launcher/node/inspect/monitors.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/proc.h"

namespace dslaunch {
namespace {

constexpr auto kMonitors =
    std::to_array<std::string_view>({"amd-smi",          "dcgmi",       "dstat",  "free",
                                     "gpustat",          "htop",        "iostat", "mpstat",
                                     "nvidia-smi",       "nvitop",      "nvtop",  "pidstat",
                                     "rocm-smi",         "rocm_smi.py", "sar",    "tensorboard",
                                     "tensorboard.main", "top",         "vmstat", "watch"});

constexpr auto kCompanions =
    std::to_array<std::string_view>({"awk", "cat", "cut", "date", "df", "gawk", "grep", "head",
                                     "mawk", "ps", "sed", "sleep", "sort", "tail", "tee", "tr"});

bool IsFollowFlag(std::string_view word) {
  if (word.starts_with("--")) return word.starts_with("--follow");
  return word.starts_with('-') && word.find_first_of("fF") != std::string_view::npos;
}

/// The file name of the script, or the module after -m.
std::string PythonProgram(pid_t pid) {
  const std::vector<std::string> words = ReadArguments(pid);
  const auto program =
      std::ranges::find_if(words, [](const std::string& word) { return !word.starts_with('-'); });
  return program == words.end() ? "" : program->substr(program->rfind('/') + 1);
}

}  // namespace

std::vector<std::string> ReadArguments(pid_t pid) {
  std::istringstream line(ReadProc(pid, "cmdline"));
  std::vector<std::string> words;
  for (std::string word; std::getline(line, word, '\0');) words.push_back(word);
  if (!words.empty()) words.erase(words.begin());
  return words;
}

bool IsMonitor(const ProcessStat& process) {
  if (process.name == "tail") return std::ranges::any_of(ReadArguments(process.pid), IsFollowFlag);
  const std::string name =
      process.name.starts_with("python") ? PythonProgram(process.pid) : process.name;
  return std::ranges::count(kMonitors, name) > 0;
}

bool AccompaniesMonitors(const ProcessStat& process) {
  return std::ranges::count(kCompanions, process.name) > 0;
}

void MonitorLoop::Glance(const ProcessStat& shell) {
  std::vector<pid_t> commands = ListChildren(shell.pid);
  while (!commands.empty()) {
    const auto command = ReadStat(commands.back());
    commands.pop_back();
    if (!command || command->pid == last_monitor_) continue;
    if (command->name == shell.name) {  // A subshell, or a command before its exec.
      for (const pid_t child : ListChildren(command->pid)) commands.push_back(child);
    } else if (IsMonitor(*command)) {
      last_monitor_ = command->pid;
      if (has_slept_) ++rounds_;
      has_slept_ = false;
    } else if (command->name == "sleep") {
      has_slept_ = true;
    } else if (!AccompaniesMonitors(*command)) {
      rounds_ = 0;
    }
  }
}

}  // namespace dslaunch
