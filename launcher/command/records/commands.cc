#include "launcher/command/records/commands.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/records/council_file.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/job_json.h"
#include "launcher/command/records/job_query.h"
#include "launcher/command/records/job_view.h"
#include "launcher/command/records/known_job.h"
#include "launcher/command/records/print.h"
#include "launcher/command/records/replay.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/step_summary.h"
#include "launcher/coordinator/output/summary.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr Duration kOutlinePatience = 1s;
constexpr Duration kTakeoverPatience = 1min;

constexpr Duration kRedrawInterval = 1s;
constexpr std::size_t kListedEndedJobs = 20;

int ListJobs(const fs::path& root, const JobsCommand& command) {
  std::vector<JobView> ended;
  std::vector<JobView> jobs;
  for (const fs::path& folder : ListJobFolders(root)) {
    if (!IsOurFolder(folder)) continue;
    KnownJob job = LookAtJob(folder);
    // One that is starting, or being removed.
    if (job.state == JobState::kUnreadable && ::access((folder / "record").c_str(), F_OK) != 0) {
      continue;
    }
    job.record.mutable_report()->clear_ranks();
    job.record.clear_chronicle();
    if (job.state == JobState::kUnreadable) job.record.Clear();
    std::vector<JobView>& group = job.IsOver() ? ended : jobs;
    group.push_back(ViewOf(std::move(job), Detail::kOutline, kOutlinePatience));
  }
  const auto start = [](const JobView& job) { return job.record.report().started_at_unix_ms(); };
  std::ranges::sort(jobs, std::ranges::greater(), start);
  std::ranges::sort(ended, std::ranges::greater(), start);
  const std::size_t shown =
      command.all || command.json ? ended.size() : std::min(ended.size(), kListedEndedJobs);
  std::ranges::move(std::span(ended).first(shown), std::back_inserter(jobs));
  Print(command.json ? FormatJsonJobList(jobs) : FormatJobList(jobs));
  if (shown < ended.size()) Remark("--all shows " + Count(ended.size() - shown, "older job"));
  return 0;
}

/// One screenful, less the cursor's line, drawn over the last one.
std::string Redraw(const JobView& job, std::size_t& drawn_lines) {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  const std::size_t room = size.ws_row > 1 ? size.ws_row - 1U : 23;
  const std::string text = FormatStatus(job, room);
  std::string frame = drawn_lines > 0 ? fmt::format("\x1b[{}A", drawn_lines) : "";
  frame += "\r\x1b[?7l";  // A line that wrapped would throw the count off.
  drawn_lines = 0;
  for (std::string_view rest = text; !rest.empty() && drawn_lines < room; ++drawn_lines) {
    const std::size_t length = rest.find('\n') + 1;
    frame.append("\x1b[K").append(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  return frame + "\x1b[J\x1b[?7h";
}

int ShowStatus(const fs::path& folder, const JobsCommand& command, const Environment& environment) {
  // The foreground alone, so that `dslaunch status JOB &` does not draw over the shell for ever.
  const bool is_live = !command.json && !command.once &&
                       ::tcgetpgrp(STDOUT_FILENO) == ::getpgrp() &&
                       Lookup(environment, "TERM") != "dumb";
  for (std::size_t drawn_lines = 0;;) {
    const Clock::time_point next = Clock::now() + kRedrawInterval;
    KnownJob job = LookAtReadableJob(folder);
    const bool is_last = !is_live || job.IsOver();
    const JobView view = ViewOf(std::move(job), Detail::kRanks);
    if (is_last && drawn_lines == 0) {
      Print(command.json ? FormatJsonStatus(view) : FormatStatus(view));
    } else {
      Print(Redraw(view, drawn_lines));
    }
    if (is_last) return 0;
    std::this_thread::sleep_until(next);
  }
}

/// Returns the job, over or not, once the deadline has passed.
KnownJob AwaitEnd(const fs::path& folder, Clock::time_point deadline = Clock::time_point::max()) {
  while (true) {
    KnownJob job = LookAtReadableJob(folder);
    if (job.IsOver() || Clock::now() >= deadline) return job;
    const auto within = [deadline](Duration most) {
      return std::clamp(std::chrono::ceil<Duration>(deadline - Clock::now()), Duration(0), most);
    };
    if (!job.launcher || !job.launcher->WaitForExit(within(1min))) {
      std::this_thread::sleep_for(within(1s));
    }
  }
}

int WaitForJob(const fs::path& folder, std::optional<Duration> timeout,
               const Environment& environment) {
  const Clock::time_point deadline = timeout ? Clock::now() + *timeout : Clock::time_point::max();
  if (const KnownJob job = LookAtReadableJob(folder); job.state == JobState::kElsewhere) {
    Remark(WhereItRuns(job) + "; if it is killed there, that takes days to show here");
  } else if (job.state == JobState::kMoving) {
    Remark(std::string(kIsMoving) + "; waiting for one");
  }
  const KnownJob job = AwaitEnd(folder, deadline);
  if (!job.IsOver()) {
    Remark(fmt::format("job {} has not ended within --timeout, and goes on", job.Id()));
    return exit_status::kTimeout;
  }
  Remark(FormatSummary(job.record.report()));
  if (job.record.detached()) WriteStepSummary(job.record.report(), environment);
  return job.record.report().exit_code();
}

/// Returns whether the job has taken the request, or is over. It asks each new coordinator.
bool AskToStop(KnownJob& job) {
  const Clock::time_point deadline = Clock::now() + kTakeoverPatience;
  while (!job.IsOver() && job.state != JobState::kElsewhere && Clock::now() < deadline) {
    if (job.launcher) {
      job.launcher->Wake();
      const Duration patience = job.record.has_deputy() ? kTakeoverPatience : kStatusPatience;
      if (job.launcher->Ask(v1::JobRequest::STOP, patience)) return true;
      if (!job.launcher->WaitForExit(0s)) return LookAtJob(job.folder).IsOver();
    }
    job = LookAtJob(job.folder);
  }
  return job.IsOver();
}

int StopJob(const fs::path& folder, const Environment& environment) {
  KnownJob job = LookAtReadableJob(folder);
  if (job.IsOver()) {
    Remark(fmt::format("job {} had already ended: {}", job.Id(), job.StateName()));
    return 0;
  }
  if (!AskToStop(job)) {
    if (job.state == JobState::kMoving) {
      OweStop(folder);
      Refuse(job, fmt::format("{}; it is stopped as soon as one is", kIsMoving));
    }
    RefuseIfElsewhere(job);
    Refuse(job, fmt::format("the launcher (pid {}) does not answer", job.record.pid()));
  }
  // The job's end waits for its hooks.
  if (environment.contains("DSLAUNCH_EVENT") &&
      Lookup(environment, "DSLAUNCH_JOB_ID") == job.Id()) {
    return 0;
  }
  if (job.launcher && !job.launcher->WaitForExit(2s)) {
    Remark("waiting for the ranks to exit; a second `dslaunch stop` kills them");
  }
  Remark(FormatSummary(AwaitEnd(folder).record.report()));
  return 0;
}

int ShowStacks(const fs::path& folder) {
  KnownJob job = LookAtReadableJob(folder);
  RefuseIfElsewhere(job);
  const auto reply =
      job.launcher ? job.launcher->Ask(v1::JobRequest::STACKS, kStacksPatience) : std::nullopt;
  if (!reply) {
    Refuse(job, LookAtJob(folder).IsOver() ? "it has ended, so its ranks have no stacks"
                                           : "the launcher does not answer");
  }
  if (!reply->refusal().empty()) Refuse(job, Printable(reply->refusal()));
  Print(Printable(Trim(reply->stacks())) + '\n');
  return 0;
}

}  // namespace

int RunJobsCommand(const JobsCommand& command, const Environment& environment) {
  const fs::path root = JobsRoot(environment);
  if (command.verb == JobsCommand::Verb::kPs) return ListJobs(root, command);
  const fs::path folder = FindJob(root, command.job);
  switch (command.verb) {
    case JobsCommand::Verb::kLogs:
      ReplayOutput(LookAtReadableJob(folder), command, environment);
      return 0;
    case JobsCommand::Verb::kWait:
      return WaitForJob(folder, command.timeout, environment);
    case JobsCommand::Verb::kStop:
      return StopJob(folder, environment);
    case JobsCommand::Verb::kStacks:
      return ShowStacks(folder);
    default:
      return ShowStatus(folder, command, environment);
  }
}

}  // namespace dslaunch
