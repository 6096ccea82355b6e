#include "launcher/command/dispatch.h"

#include <absl/log/globals.h>
#include <fcntl.h>
#include <malloc.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/base/redaction.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/command/attach.h"
#include "launcher/command/check/check.h"
#include "launcher/command/flags/command_line.h"
#include "launcher/command/hooks/hooks.h"
#include "launcher/command/pictures/report_page.h"
#include "launcher/command/pictures/top.h"
#include "launcher/command/records/commands.h"
#include "launcher/command/records/detach.h"
#include "launcher/command/records/print.h"
#include "launcher/command/records/report_redaction.h"
#include "launcher/command/records/rerun.h"
#include "launcher/command/run/run.h"
#include "launcher/command/takeover/deputy.h"
#include "launcher/coordinator/output/early_failure.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/coordinator/tree/parenting.h"
#include "launcher/model/job/failure.h"
#include "launcher/model/placement/rank_setup.h"
#include "launcher/node/agent/agent.h"
#include "launcher/node/entry/agent_command.h"
#include "launcher/node/entry/daemon.h"
#include "launcher/wire/streams/grpc_streams.h"
#include "launcher/wire/tls/key_file.h"

namespace dslaunch {
namespace {

/// Undoes what a careless parent may have left us with.
void PrepareProcess() {
  // A socket of ours must not become a closed stdout's successor.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) != fd)
      std::_Exit(exit_status::kLauncher);
  }
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  // A request for a checkpoint may come at any moment, and must not end us.
  BlockSignals(std::array{SIGUSR1, SIGUSR2});
  RaiseOpenFileLimit();
  // Or each batch of output would get fresh pages from the kernel.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);
  // gRPC would log every closed connection among the ranks' lines.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("dslaunch"));
  spdlog::set_pattern("dslaunch: %v");
}

/// They have been read, and would mislead a rank, a hook or a later job.
void ForgetOwnVariables() {
  for (const char* name : {"DSLAUNCH_WEBHOOK", kOwnPythonVariable}) ::unsetenv(name);
}

struct CommandRunner {
  int operator()(const PrintCommand& print) const {
    const int error = WriteAll(STDOUT_FILENO, print.text);
    return error == 0 ? 0 : StdoutFailure(error).exit_code;
  }
  int operator()(const RunCommand& run) const {
    ForgetOwnVariables();
    ClearReportFiles(run.job.output);
    return RunJob(run.job);
  }
  int operator()(const CheckCommand& check) const { return RunCheck(check.job); }
  int operator()(const KeygenCommand& keygen) const {
    return RunKeygen(keygen.key_file, keygen.force);
  }
  int operator()(const DaemonCommand& daemon) const {
    ForgetOwnVariables();
    return RunDaemon(daemon.listen_address, daemon.port, daemon.key_file);
  }
  int operator()(const AgentCommand& /*agent*/) const {
    return RunAgentCommand([](AgentOrders orders) {
      orders.make_parent = Parenting();
      return RunAgent(std::move(orders));
    });
  }
  int operator()(const DeputyCommand& /*deputy*/) const {
    LoadGrpc();
    return RunDeputy();
  }
  int operator()(const JobsCommand& jobs) const {
    const Environment environment = CurrentEnvironment();
    try {
      if (jobs.verb == JobsCommand::Verb::kAttach) return RunAttach(jobs, environment);
      if (jobs.verb == JobsCommand::Verb::kTop) return RunTop(jobs, environment);
      if (jobs.verb == JobsCommand::Verb::kReport) return RunReport(jobs, environment);
      return RunJobsCommand(jobs, environment);
    } catch (const ReaderLeft&) {
      return exit_status::ForSignal(SIGPIPE);
    }
  }
  int operator()(const RerunCommand& rerun) const { return std::visit(*this, PrepareRerun(rerun)); }
};

int FailEarly(const std::vector<std::string>& argv, const Environment& environment,
              const Failure& failure) {
  v1::Report report = Redacted(ReportOf(failure));
  TellCaller(report.cause().message());
  AnnounceEarlyFailure(FindReportFiles(argv), report);
  // Whoever has mistyped a flag at a terminal needs no message on the phone.
  if (::isatty(STDERR_FILENO) == 0) {
    const JobDescription job = FindHooks(argv, environment);
    report.set_name(job.name);
    TellHooksOfEarlyFailure(job.hooks, report);
  }
  return failure.exit_code;
}

}  // namespace

int RunCommandLine(const std::vector<std::string>& argv) {
  const Environment environment = CurrentEnvironment();
  try {
    PrepareProcess();
    RememberSecrets(argv);
    for (const auto& [name, value] : environment) RememberSecret(name, value);
    return std::visit(CommandRunner(), ParseCommandLine(argv, environment));
  } catch (const UsageError& error) {
    return FailEarly(argv, environment,
                     MakeFailure(v1::Cause::USAGE, exit_status::kUsage, error.what()));
  } catch (const std::exception& error) {
    return FailEarly(argv, environment,
                     MakeFailure(v1::Cause::LAUNCHER, exit_status::kLauncher, error.what()));
  }
}

}  // namespace dslaunch
