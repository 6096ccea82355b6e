#include "launcher/command/run/joined_node.h"

#include <spdlog/spdlog.h>

#include <csignal>
#include <optional>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/run/frontend.h"
#include "launcher/coordinator/reach/join.h"
#include "launcher/coordinator/tree/parenting.h"
#include "launcher/node/agent/agent.h"
#include "launcher/wire/streams/greeting.h"
#include "launcher/wire/tls/dialer.h"

namespace dslaunch {
namespace {

class JoinedCommand final : public OwnCommand {
 public:
  JoinedCommand(const JobDescription& job, Console& console) : job_(&job), console_(&console) {}

  [[nodiscard]] v1::NodeSetup Setup() const override {
    return job_->SetupFor(0, /*inherits_environment=*/true);
  }

  void OnStart(v1::Assignment& assignment, std::uint32_t rank_count) override {
    console_->BeginAttempt(assignment.attempt(), assignment.node_count(),
                           {{assignment.host(), assignment.first_rank(), rank_count}});
    console_->DescribeTerminal(assignment);
    console_->ListHiddenRanks(rank_count, assignment);
    if (!job_->interface.empty()) assignment.set_interface(job_->interface);
    assignment_ = assignment;
  }

  void OnOutput(const v1::Output& output) override { console_->Write(output); }
  void OnStop() override { console_->StopHoldingBack(); }
  [[nodiscard]] bool HasRoom() const override { return !console_->IsFull(); }

  /// The coordinator's report, or what this node alone can say.
  [[nodiscard]] v1::Report ReportFor(const AgentEnd& end) const {
    if (end.dismissal && end.dismissal->has_report()) return end.dismissal->report();
    v1::Cause::Kind kind = assignment_.attempt() > 0 ? v1::Cause::NODE_LOST : v1::Cause::LAUNCHER;
    if (end.exit_status == exit_status::kUsage) kind = v1::Cause::USAGE;
    if (end.exit_status == exit_status::kTimeout) kind = v1::Cause::TIMEOUT;
    if (end.exit_status > exit_status::ForSignal(0)) kind = v1::Cause::CANCELLED;
    v1::Report report = ReportOf(MakeFailure(kind, end.exit_status, end.reason));
    report.set_job_id(assignment_.job_id());
    report.set_attempts(assignment_.attempt());
    report.set_world_size(assignment_.world_size());
    report.set_node_count(assignment_.node_count());
    return report;
  }

 private:
  const JobDescription* job_;
  Console* console_;
  v1::Assignment assignment_;
};

}  // namespace

int RunJoinedNode(EventLoop& loop, const JobDescription& job, const SharedCredential& credential) {
  KeeperProcess keeper = ForkKeeper();
  std::optional<Agent> agent;
  Frontend frontend(
      loop, job, MakeJobId(),
      {.on_stop_signal = [&](int signal) { agent->OnStopSignal(signal); },
       .on_signal_to_pass = [&](int signal) { agent->PassSignal(signal); },
       .on_ctrl_z = [] { spdlog::warn("only Ctrl-Z on the job's first node can pause it"); },
       .on_console_room = [&] { agent->ResumeOutput(); },
       .on_stdout_failed = [&](const Failure&) { agent->OnStopSignal(SIGPIPE); }});
  JoinedCommand command(job, frontend.GetConsole());

  v1::Greeting greeting = MakeGreeting();
  greeting.set_job_name(JoinName(job));
  greeting.set_host_name(job.hosts.front().name);
  greeting.set_node_count(job.join.node_count);
  if (job.join.node_rank) greeting.set_node(*job.join.node_rank);
  agent.emplace(
      loop.Io(), std::move(keeper),
      Agent::Options{.route = MakeDialRoute(
                         loop.Io(), {.hosts = {job.join.host}, .port = job.join.port}, credential),
                     .greeting = std::move(greeting),
                     .start_timeout = job.timeouts.start,
                     .own_command = &command,
                     .make_parent = Parenting()},
      [&](const AgentEnd& end) { frontend.Finish(command.ReportFor(end)); });
  Timer timeout(loop.Io());
  if (job.timeouts.job) {
    timeout.StartAfter(*job.timeouts.job, [&] {
      agent->EndIfAlone(exit_status::kTimeout, "timed out (--timeout) waiting for the first node");
    });
  }
  return frontend.Run();
}

}  // namespace dslaunch
