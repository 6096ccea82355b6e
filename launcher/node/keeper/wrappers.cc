#include "launcher/node/keeper/wrappers.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "launcher/base/proc.h"

namespace dslaunch {
namespace {

constexpr auto kShells =
    std::to_array<std::string_view>({"ash", "bash", "bsd-csh", "busybox", "csh", "dash", "fish",
                                     "ksh", "ksh93", "make", "mksh", "sh", "tcsh", "xargs", "zsh"});

constexpr auto kRunners = std::to_array<std::string_view>(
    {"conda", "flock", "mamba", "micromamba", "pixi", "strace", "time", "timeout", "uv"});

}  // namespace

Wrapper WrapperKindOf(const ProcessStat& process) {
  // A script is named after its file, so its shell shows only here.
  std::string program = ReadProcLink(process.pid, "exe");
  program.erase(0, program.rfind('/') + 1);
  program = program.substr(0, program.find(" (deleted)"));
  if (std::ranges::count(kShells, program) > 0) return Wrapper::kShell;
  return std::ranges::count(kRunners, process.name) > 0 ? Wrapper::kRunner : Wrapper::kNone;
}

bool WaitsForAChild(pid_t pid) { return ReadProc(pid, "wchan") == "do_wait"; }

}  // namespace dslaunch
