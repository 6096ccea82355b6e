#include "launcher/command/records/known_job.h"

#include <fmt/format.h>

#include <stdexcept>
#include <thread>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/command/records/council_file.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/wire/council/calls.h"

namespace dslaunch {
namespace {

/// Longer than a call to a dead machine takes.
constexpr Duration kSearchPatience = std::chrono::seconds(5);

/// What became of a launcher that cannot be reached; empty if it may well be running.
std::string_view FateOf(const v1::JobRecord& record) {
  const v1::Machine& there = record.machine();
  const v1::Machine& here = ThisMachine();
  if (there.host() == here.host()) {
    if (there.boot_id() == here.boot_id()) return "was killed, or could not write its record";
    const bool has_rebooted = !here.machine_id().empty() && there.machine_id() == here.machine_id();
    if (has_rebooted) return "ended when the machine restarted";
  }
  const Duration silence((UnixMicroseconds() / 1000) - record.written_at_unix_ms());
  return silence > kRecordExpiry ? "has given no sign of life for days" : "";
}

void MarkKilled(v1::JobRecord& record, std::string_view fate) {
  v1::Report& report = *record.mutable_report();
  report.set_status(v1::Report::FAILED);
  report.set_exit_code(exit_status::kLauncher);
  report.mutable_cause()->set_kind(v1::Cause::LAUNCHER);
  report.mutable_cause()->set_message(
      fmt::format("the launcher (pid {} on {}) {}", record.pid(), record.machine().host(), fate));
}

/// Even with the ending here, the reports may be missing, or a successor may wait to hand it over.
bool NeedsEnvoy(const KnownJob& job) {
  if (job.state != JobState::kEnded || !job.record.has_deputy()) {
    return job.state == JobState::kMoving;
  }
  const std::optional<v1::CouncilFile> file = ReadCouncilFile(job.folder);
  return file && file->launching_host() == HostName();
}

}  // namespace

std::string KnownJob::StateName() const {
  switch (state) {
    case JobState::kRunning:
      return "running";
    case JobState::kElsewhere:
      return "elsewhere";
    case JobState::kMoving:
      return "moving";
    case JobState::kKilled:
      return "killed";
    case JobState::kUnreadable:
      return "unreadable";
    case JobState::kEnded:
      break;
  }
  return NameEnding(record.report());
}

std::string NameEnding(const v1::Report& report) {
  if (report.status() == v1::Report::SUCCEEDED) return "succeeded";
  return report.status() == v1::Report::CANCELLED ? "cancelled" : "failed";
}

KnownJob GlanceAtJob(const std::filesystem::path& folder) {
  KnownJob job{.folder = folder};
  auto record = ReadRecord(folder);
  bool is_moving = false;
  if (record && record->report().status() == v1::Report::RUNNING &&
      (record->has_deputy() || record->machine().boot_id() == ThisMachine().boot_id())) {
    job.launcher = LauncherConnection::Open(folder);
    is_moving = !job.launcher && record->has_deputy() &&
                (HasCouncillorHere(job.Id()) || ReadCouncilFile(folder));
    if (!job.launcher) record = ReadRecord(folder);  // It may have just ended.
  }
  if (!record) return job;
  job.record = std::move(*record);
  if (job.launcher) {
    job.state = JobState::kRunning;
  } else if (job.record.report().status() != v1::Report::RUNNING) {
    job.state = JobState::kEnded;
  } else if (is_moving) {
    job.state = JobState::kMoving;
  } else if (const std::string_view fate = FateOf(job.record); fate.empty()) {
    job.state = JobState::kElsewhere;
  } else {
    job.state = JobState::kKilled;
    MarkKilled(job.record, fate);
  }
  return job;
}

KnownJob LookAtJob(const std::filesystem::path& folder) {
  const Clock::time_point deadline = Clock::now() + kSearchPatience;
  for (bool has_sent_envoy = false;; std::this_thread::sleep_for(Duration(10))) {
    const bool envoy_has_left = has_sent_envoy && !HasCouncillorHere(folder.filename().native());
    KnownJob job = GlanceAtJob(folder);
    if (job.state == JobState::kMoving && envoy_has_left) {
      job.state = JobState::kKilled;
      MarkKilled(job.record, "was killed or lost, and no other machine could take over");
    }
    if (!NeedsEnvoy(job) || envoy_has_left || Clock::now() > deadline) return job;
    if (const UniqueFd listener = ListenAsCouncillor(job.Id())) {
      StartEnvoy(folder, listener.Get());
      has_sent_envoy = true;
    }
  }
}

std::string WhereItRuns(const KnownJob& job) {
  return fmt::format("its launcher is on {}", Printable(job.record.machine().host()));
}

void Refuse(const KnownJob& job, std::string_view why) {
  throw std::runtime_error(fmt::format("job {}: {}", job.Id(), why));
}

KnownJob LookAtReadableJob(const std::filesystem::path& folder) {
  KnownJob job = LookAtJob(folder);
  if (job.state == JobState::kUnreadable) {
    Refuse(job, fmt::format("its record in {} is missing, damaged or from another version of "
                            "dslaunch",
                            folder.native()));
  }
  return job;
}

void RefuseIfElsewhere(const KnownJob& job) {
  if (job.state == JobState::kMoving) Refuse(job, kIsMoving);
  if (job.state == JobState::kElsewhere) Refuse(job, WhereItRuns(job) + "; run this command there");
}

}  // namespace dslaunch
