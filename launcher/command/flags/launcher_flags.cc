#include "launcher/command/flags/launcher_flags.h"

#include <fmt/format.h>

#include "launcher/base/errors.h"
#include "launcher/command/flags/ssh_flags.h"

namespace dslaunch {
namespace {

struct Launcher {
  LaunchMethod method = LaunchMethod::kSsh;
  SshStarter starter = SshStarter::kSsh;
  bool passes_local_rank = true;  ///< Whether deepspeed adds --local_rank under that name.
};

Launcher ParseLauncher(const Setting& setting) {
  constexpr Launcher kMpi{.starter = SshStarter::kOtherMpi, .passes_local_rank = false};
  return ParseChoice<Launcher>(
      setting, {{"ssh", {}},
                {"local", {.method = LaunchMethod::kLocal}},
                {"daemon", {.method = LaunchMethod::kDaemon}},
                {"srun", {.method = LaunchMethod::kSrun}},
                {"slurm", {.method = LaunchMethod::kSrun, .passes_local_rank = false}},
                {"pdsh", {.starter = SshStarter::kPdsh}},
                {"openmpi", {.starter = SshStarter::kOpenMpi, .passes_local_rank = false}},
                {"mpich", kMpi},
                {"impi", kMpi},
                {"mvapich", kMpi}});
}

void SetDefaultPort(const std::optional<Setting>& setting, JobDescription& job) {
  if (!setting) return;
  const std::uint16_t port = ParsePort(*setting);
  for (Host& host : job.hosts) host.port = host.port.value_or(port);
}

void ReadStagedPaths(Arguments& arguments, JobDescription& job) {
  for (const Setting& path : arguments.TakeAll("stage")) {
    std::error_code ignored;
    if (!std::filesystem::exists(path.text, ignored)) Reject(path, "a file or folder that exists");
    job.staged_paths.emplace_back(path.text);
  }
}

}  // namespace

void ReadLauncherFlags(Arguments& arguments, const Environment& environment,
                       LaunchMethod default_method, JobDescription& job) {
  SshStarter starter = SshStarter::kSsh;
  job.method = default_method;
  if (const auto setting = arguments.Take("launcher")) {
    const Launcher launcher = ParseLauncher(*setting);
    job.method = launcher.method;
    if (!launcher.passes_local_rank) job.setup.mutable_program()->set_pass_local_rank(false);
    starter = launcher.starter;
    if (starter != SshStarter::kSsh) {
      arguments.Notice(fmt::format("{} {}: dslaunch starts the nodes itself, over ssh",
                                   setting->source, setting->text));
    }
  }
  job.setup.set_rehearsal(job.method == LaunchMethod::kLocal);
  if (job.method == LaunchMethod::kSrun) {
    if (const auto words = arguments.Take("launcher-args")) job.launcher_args = ParseWords(*words);
  }
  if (job.method == LaunchMethod::kSsh) {
    job.launcher_args = TakeSshOptions(arguments, environment, starter);
    SetDefaultPort(arguments.Take("ssh-port"), job);
  }
  if (job.method == LaunchMethod::kSsh || job.method == LaunchMethod::kDaemon) {
    ReadStagedPaths(arguments, job);
  }
  if (job.method == LaunchMethod::kDaemon) SetDefaultPort(arguments.Take("daemon-port"), job);
}

void CheckLauncherWithoutHosts(Arguments& arguments) {
  const auto setting = arguments.Peek("launcher");
  if (!setting) return;
  const LaunchMethod method = ParseLauncher(*setting).method;
  if (method == LaunchMethod::kLocal) arguments.Take("launcher");
  // deepspeed's own names run a local job here, and so they do for us.
  if (method == LaunchMethod::kDaemon || LowerCase(setting->text) == "srun") {
    throw UsageError(fmt::format("{} {} needs --hostfile FILE{} to name the nodes", setting->source,
                                 setting->text,
                                 method == LaunchMethod::kSrun ? ", or a Slurm allocation," : ""));
  }
}

}  // namespace dslaunch
