#include "launcher/command/run/run.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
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
#include "launcher/command/takeover/onlooker.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/coordinator/reach/join.h"
#include "launcher/model/job/stop_signals.h"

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

/// For a first coordinator that others may have replaced. Its deputy looks for the new one.
[[noreturn]] void LeaveOffice(const JobDescription& job, const std::string& job_id,
                              int stop_signal) {
  constexpr Duration kPatience = std::chrono::seconds(1);
  const std::string text = fmt::format(
      "this machine has lost touch with most of the job, which may go on under another "
      "coordinator; see `dslaunch logs -f {0}`, and end it with `dslaunch stop {0}`",
      job_id);
  TellCaller(text);
  static_cast<void>(WriteAll(STDERR_FILENO, "dslaunch: " + text + '\n', kPatience));
  if (stop_signal != 0) std::_Exit(exit_status::ForSignal(stop_signal));
  if (!job.detach) BecomeOnlooker(JobsRoot(CurrentEnvironment()) / job_id, job.timeouts.heartbeat);
  std::_Exit(exit_status::kLauncher);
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
  const std::string job_id = MakeJobId();
  if (const auto callers_status = job.detach ? Detach(job_id) : std::nullopt)
    return *callers_status;
  std::optional<PidFile> pid_file;
  if (job.save_pid) pid_file.emplace();

  EventLoop loop;
  std::unique_ptr<Reach> joining;
  if (job.method == LaunchMethod::kJoin) {
    const SharedCredential credential = LoadJoinCredential(job);
    joining = HostJoiningNodes({.io = &loop.Io(), .job = &job}, credential);
    if (!joining) return RunJoinedNode(loop, job, credential);
  }

  internal::Charter charter;
  charter.set_socket_secret(RandomHex(32));
  Fleet::Options fleet =
      PlanFleet(loop.Io(), job, job_id, std::move(joining), charter.socket_secret());
  CoordinatorSetup setup{.before_exit = [&] { pid_file.reset(); }};
  if (!job.OutlivesCoordinator()) Coordinate(loop, job, job_id, std::move(fleet), setup);

  for (const Fleet::Group& group : fleet.groups) {
    if (group.is_local)
      charter.mutable_local_nodes()->Assign(group.nodes.begin(), group.nodes.end());
  }
  if (fleet.tree) charter.clear_socket_secret();  // A tree names the sockets itself.
  fleet.leases_local = !std::ranges::all_of(fleet.groups, &Fleet::Group::is_local);
  UniqueFd listener = ListenAsCouncillor(job_id);
  if (!listener) ThrowErrno("cannot listen for the job's agents (--no-takeover does without)");
  CouncilPlace place(
      loop.Io(), {.appointment = CouncilPlace::FirstAppointment(job, job_id, fleet.leases_local),
                  .listener = std::move(listener),
                  .is_founder = true});
  StopSignals stop_signals;
  int impatient_signal = 0;
  Office office(loop, place, [&] {
    pid_file.reset();
    LeaveOffice(job, job_id, impatient_signal);
  });
  setup.office = &office;
  setup.on_frontend = [&](const Frontend& frontend) { office.Found(job, frontend, charter); };
  setup.on_stop_signal = [&](int signal) {
    // The user need not wait until the silent nodes are given up.
    if (stop_signals.Add(signal, Clock::now()) == StopSignals::Meaning::kImpatient && !job.detach &&
        !office.GetJournal().IsInOffice()) {
      impatient_signal = signal;
      office.Resign();
    }
  };
  Coordinate(loop, job, job_id, std::move(fleet), setup);
}

void Coordinate(EventLoop& loop, const JobDescription& job, const std::string& job_id,
                Fleet::Options fleet, const CoordinatorSetup& setup) {
  Office* office = setup.office;
  std::optional<Coordinator> coordinator;
  Frontend frontend(
      loop, job, job_id,
      {.on_stop_signal =
           [&](int signal) {
             if (setup.on_stop_signal) setup.on_stop_signal(signal);
             coordinator->Tell(event::StopSignal(signal));
           },
       .on_signal_to_pass = [&](int signal) { coordinator->PassSignal(signal); },
       .on_ctrl_z = [&] { PauseWithRanks(*coordinator); },
       .on_console_room = [&] { coordinator->OnConsoleRoom(); },
       .on_stdout_failed = [&](const Failure& why) { coordinator->Tell(event::Abort(why)); },
       .questions = QuestionsFor(coordinator)},
      office == nullptr ? Tenure() : office->GetTenure());
  if (setup.on_frontend) setup.on_frontend(frontend);
  Coordinator::Continuity continuity{};
  if (office != nullptr) {
    continuity = {.journal = &office->GetJournal(), .recruiter = &office->Open(job, frontend)};
    fleet.gate = continuity.journal;
  }
  coordinator.emplace(
      loop.Io(), job, job_id, std::move(fleet), frontend.GetConsole(), continuity,
      Coordinator::Listeners{.on_happening = std::bind_front(&Frontend::OnHappening, &frontend),
                             .on_progress = std::bind_front(&Frontend::OnProgress, &frontend),
                             .on_finished = [&](v1::Report report) {
                               if (office != nullptr) office->OnFinished();
                               frontend.Finish(std::move(report));
                             }});
  const int status = frontend.Run();
  if (office != nullptr) office->Close(frontend);
  if (setup.before_exit) setup.before_exit();
  std::_Exit(status);  // All is done, and gRPC would take milliseconds to shut down.
}

}  // namespace dslaunch
