#include "launcher/node/agent/plan/venv_script.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/base/system_files.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/source.h"
#include "launcher/node/devices/node_problem.h"

namespace dslaunch {
namespace {

// The path is an argument, so the shell never reads it as code. It is shifted away because
// conda's activate takes its arguments for the name of an environment. The outer shell only waits,
// to end the script's commands if we are killed.
constexpr const char* kShellProgram =
    R"sh(trap 'kill -KILL 0' TERM; dslaunch_script=$1; shift; )sh"
    R"sh((. "$dslaunch_script" >&2 && exec /usr/bin/env -0) & wait)sh";

constexpr std::size_t kShownBytes = 2000;

Environment ParseListing(std::string_view listing) {
  Environment environment;
  for (const std::string_view entry : Split(listing, '\0')) {
    if (const std::size_t equals = entry.find('='); equals != std::string_view::npos) {
      environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }
  return environment;
}

}  // namespace

Environment SourceScript(const std::filesystem::path& script, const Environment& environment) {
  if (::access(script.c_str(), R_OK) != 0) {
    const int error = errno;
    throw NodeProblem(exit_status::kUsage,
                      fmt::format("cannot read --venv_script {}: {}", ShellQuote(script.string()),
                                  ErrnoText(error)));
  }
  const std::string shell =
      FindOnPath("bash", "/bin:/usr/bin:" + Lookup(environment, "PATH").value_or("/usr/local/bin"))
          .value_or("/bin/sh");
  const UniqueFd nothing = OpenDevNull();
  // Unlike pipes, these cannot fill up, nor be held open by something that the script left running.
  const UniqueFd listing = MakeMemoryFile();
  const UniqueFd messages = MakeMemoryFile();
  const pid_t pid = Spawn({.executable = shell,
                           .argv = {shell, "-c", kShellProgram, shell, absolute(script)},
                           .environment = environment,
                           .stdin_fd = nothing.Get(),
                           .stdout_fd = listing.Get(),
                           .stderr_fd = messages.Get(),
                           .parent_death_signal = SIGTERM});
  // Another thread may reap the shell first, so the listing is the proof of success.
  while (::waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }

  const std::string listed = ReadFromStart(listing.Get());
  if (!listed.ends_with('\0')) {
    const std::string said = ReadFromStart(messages.Get());
    const std::string_view last_words =
        Trim(std::string_view(said).substr(said.size() - std::min(said.size(), kShownBytes)));
    throw NodeProblem(
        exit_status::kLauncher,
        fmt::format("--venv_script {} failed or called exit{}{}", ShellQuote(script.string()),
                    last_words.empty() ? "" : ":\n", last_words));
  }
  Environment result = ParseListing(listed);
  // These describe the shell, which is gone.
  for (const char* name : {"_", "SHLVL", "PWD", "OLDPWD"}) {
    result.erase(name);
    if (const auto before = environment.find(name); before != environment.end()) {
      result.insert(*before);
    }
  }
  return result;
}

}  // namespace dslaunch
