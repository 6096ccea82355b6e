#include "launcher/command/records/known_job.h"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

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

}  // namespace

std::string KnownJob::StateName() const {
  switch (state) {
    case JobState::kRunning:
      return "running";
    case JobState::kElsewhere:
      return "elsewhere";
    case JobState::kKilled:
      return "killed";
    case JobState::kUnreadable:
      return "unreadable";
    case JobState::kEnded:
      break;
  }
  if (record.report().status() == v1::Report::SUCCEEDED) return "succeeded";
  return record.report().status() == v1::Report::CANCELLED ? "cancelled" : "failed";
}

KnownJob LookAtJob(const std::filesystem::path& folder) {
  KnownJob job{.folder = folder};
  auto record = ReadRecord(folder);
  if (record && record->report().status() == v1::Report::RUNNING &&
      record->machine().boot_id() == ThisMachine().boot_id()) {
    job.launcher = LauncherConnection::Open(folder);
    if (!job.launcher) record = ReadRecord(folder);  // It may have just ended.
  }
  if (!record) return job;
  job.record = std::move(*record);
  if (job.launcher) {
    job.state = JobState::kRunning;
  } else if (job.record.report().status() != v1::Report::RUNNING) {
    job.state = JobState::kEnded;
  } else if (const std::string_view fate = FateOf(job.record); fate.empty()) {
    job.state = JobState::kElsewhere;
  } else {
    job.state = JobState::kKilled;
    MarkKilled(job.record, fate);
  }
  return job;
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
  if (job.state == JobState::kElsewhere) Refuse(job, WhereItRuns(job) + "; run this command there");
}

}  // namespace dslaunch
