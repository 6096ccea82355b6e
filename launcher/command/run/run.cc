#include "launcher/command/run/run.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <optional>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/command/records/detach.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/run/fleet_plan.h"
#include "launcher/command/run/frontend.h"
#include "launcher/command/run/joined_node.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/coordinator/reach/join.h"

namespace dslaunch {
namespace {

/// deepspeed's --save_pid: a file that names the process to signal.
class PidFile {
 public:
  PidFile() : path_(fmt::format("/tmp/{}.deepspeed", ::getpid())) {
    ::unlink(
        path_.c_str());  // A restarted container has the same pids, and may have the same /tmp.
    const UniqueFd file(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    if (!file || WriteAll(file.Get(), std::to_string(::getpid())) != 0) {
      ThrowErrno("--save_pid: cannot create " + path_);
    }
    spdlog::info("pid {} is saved in {}", ::getpid(), path_);
  }
  PidFile(const PidFile&) = delete;
  PidFile& operator=(const PidFile&) = delete;
  ~PidFile() { ::unlink(path_.c_str()); }

 private:
  std::string path_;
};

void PauseWithRanks(Coordinator& coordinator) {
  coordinator.Suspend(true, [&coordinator] {
    static_cast<void>(std::raise(SIGSTOP));  // Returns on `fg` or `bg`.
    coordinator.Suspend(false, [] {});
  });
}

Listing::Questions QuestionsFor(std::optional<Coordinator>& coordinator) {
  return {
      .snapshot = [&] { return coordinator->Snapshot(); },
      .measure_usage = [&](auto done) { coordinator->GetSurveys().MeasureUsage(std::move(done)); },
      .collect_stacks =
          [&](auto done) { coordinator->GetSurveys().DescribeStacks(std::move(done)); },
      .describe_debuggers = [&] { return coordinator->GetDebugSessions().Describe(); },
      .attach =
          [&](DebugSessions::Client client, std::optional<Rank> rank, DebugSessions::Show show) {
            return coordinator->GetDebugSessions().Attach(client, rank, std::move(show));
          },
      .type =
          [&](DebugSessions::Client client, v1::DebuggerKeys keys) {
            coordinator->GetDebugSessions().Type(client, std::move(keys));
          },
      .leave =
          [&](DebugSessions::Client client) { coordinator->GetDebugSessions().Leave(client); }};
}

}  // namespace

int RunJob(const JobDescription& job) {
  if (job.detach && !StreamedReports(job.output, {}).empty()) {
    throw UsageError("a detached job has no stdout or stderr for its report; name a file");
  }
  BlockSignals(FrontendSignals(job));
  if (const auto callers_status = job.detach ? Detach() : std::nullopt) return *callers_status;
  std::optional<PidFile> pid_file;
  if (job.save_pid) pid_file.emplace();

  EventLoop loop;
  std::unique_ptr<Reach> joining;
  if (job.method == LaunchMethod::kJoin) {
    const SharedCredential credential = LoadJoinCredential(job);
    joining = HostJoiningNodes({.io = &loop.Io(), .job = &job}, credential);
    if (!joining) return RunJoinedNode(loop, job, credential);
  }

  const std::string job_id = MakeJobId();
  Fleet::Options fleet = PlanFleet(loop.Io(), job, job_id, std::move(joining));
  std::optional<Coordinator> coordinator;
  Frontend frontend(
      loop, job, job_id,
      {.on_stop_signal = [&](int signal) { coordinator->Tell(event::StopSignal(signal)); },
       .on_signal_to_pass = [&](int signal) { coordinator->PassSignal(signal); },
       .on_ctrl_z = [&] { PauseWithRanks(*coordinator); },
       .on_console_room = [&] { coordinator->OnConsoleRoom(); },
       .on_stdout_failed = [&](const Failure& why) { coordinator->Tell(event::Abort(why)); },
       .questions = QuestionsFor(coordinator)});
  coordinator.emplace(loop.Io(), job, job_id, std::move(fleet), frontend.GetConsole(),
                      [&](v1::Report report) { frontend.Finish(std::move(report)); });
  const int status = frontend.Run();
  pid_file.reset();
  std::_Exit(status);  // All is done, and gRPC would take milliseconds to shut down.
}

}  // namespace dslaunch
