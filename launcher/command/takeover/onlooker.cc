#include "launcher/command/takeover/onlooker.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "dslaunch/v1/council.pb.h"
#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/command/records/council_file.h"
#include "launcher/command/records/known_job.h"
#include "launcher/command/records/print.h"
#include "launcher/command/records/replay.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/wire/council/calls.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

/// The launcher has left these blocked, but for a SIGHUP that is to be ignored.
[[noreturn]] void PassStopSignalsOn(const std::filesystem::path& folder) {
  sigset_t signals;
  ::pthread_sigmask(SIG_BLOCK, nullptr, &signals);
  for (const int other : {SIGUSR1, SIGUSR2, SIGTSTP}) ::sigdelset(&signals, other);
  for (int signal = 0;;) {
    if (::sigwait(&signals, &signal) != 0) continue;
    KnownJob job = GlanceAtJob(folder);
    if (job.IsOver()) continue;
    if (!job.launcher || !job.launcher->Ask(v1::JobRequest::STOP, std::chrono::seconds(15))) {
      OweStop(folder);
      Remark(
          "no coordinator can be reached, so the job may go on; it is stopped as soon as one is");
      std::_Exit(exit_status::ForSignal(signal));
    }
  }
}

int GiveUpOnJob(const KnownJob& job) {
  v1::Report report = job.record.report();
  report.set_status(v1::Report::FAILED);
  report.set_exit_code(exit_status::kLauncher);
  report.mutable_cause()->set_kind(v1::Cause::NODE_LOST);
  report.mutable_cause()->set_message(
      "no coordinator can be reached; if only the network has failed, the job may still run");
  Remark(report.cause().message());
  if (const std::optional<v1::CouncilFile> file = ReadCouncilFile(job.folder)) {
    std::set<std::filesystem::path> stalled;
    WriteReportFiles({.report_file = file->report_file(), .junit_file = file->junit_file()}, report,
                     stalled);
  }
  if (!IsStopOwed(job.folder)) SendCouncillorAway(job.Id());
  return report.exit_code();
}

}  // namespace

void BecomeOnlooker(const std::filesystem::path& folder, Duration heartbeat_timeout) {
  internal::DeputyOrders orders;
  orders.set_envoy_folder(folder.native());
  orders.mutable_appointment()->set_heartbeat_timeout_ms(heartbeat_timeout.count());
  const auto [ours, theirs] = MakeSocketPair();
  if (WriteAll(ours.Get(), Framed(orders)) != 0 || ::dup2(theirs.Get(), STDIN_FILENO) < 0) return;
  ::execl("/proc/self/exe", "dslaunch", "deputy", nullptr);
}

int RunOnlooker(const std::filesystem::path& folder, Duration heartbeat_timeout) {
  std::thread([folder] { PassStopSignalsOn(folder); }).detach();
  const Clock::time_point deadline = Clock::now() + (2 * heartbeat_timeout);
  KnownJob job = LookAtJob(folder);
  while (job.state == JobState::kMoving && Clock::now() < deadline) job = LookAtJob(folder);
  if (job.state != JobState::kRunning && job.state != JobState::kEnded) return GiveUpOnJob(job);
  JobsCommand logs{};
  logs.follow = true;
  try {
    ReplayOutput(std::move(job), logs, CurrentEnvironment());
  } catch (const ReaderLeft&) {
    return exit_status::ForSignal(SIGPIPE);
  }
  return LookAtJob(folder).record.report().exit_code();
}

}  // namespace dslaunch
