#include "launcher/command/records/job_query.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/command/records/chronicle.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {

std::filesystem::path FindJob(const std::filesystem::path& root, std::string_view word) {
  if (IsJobId(word)) return FindJobFolder(root, word);
  std::optional<std::pair<std::int64_t, std::filesystem::path>> latest;
  std::vector<std::string> running;
  for (const std::filesystem::path& folder : ListJobFolders(root)) {
    const auto record = IsOurFolder(folder) ? ReadRecord(folder) : std::nullopt;
    if (!record || (word != "last" && record->report().name() != word)) continue;
    latest =
        std::max(latest, std::optional(std::pair(record->report().started_at_unix_ms(), folder)));
    if (word != "last" && GlanceAtJob(folder).state == JobState::kRunning) {
      running.push_back(folder.filename());
    }
  }
  if (running.size() > 1) {
    throw UsageError(fmt::format(R"({} jobs named "{}" are running; give the id of one: {})",
                                 running.size(), Printable(word), fmt::join(running, ", ")));
  }
  if (!running.empty()) return root / running.front();
  return latest ? latest->second : FindJobFolder(root, word);
}

JobView ViewOf(KnownJob job, Detail detail, Duration patience) {
  v1::JobRequest request;
  request.set_kind(detail == Detail::kOutline ? v1::JobRequest::OUTLINE : v1::JobRequest::STATUS);
  request.set_wants_chronicle(true);
  auto reply = job.launcher ? job.launcher->Ask(request, patience) : std::nullopt;
  if (job.launcher && !reply) {
    const bool has_exited = job.launcher->WaitForExit(Duration(0));
    job = LookAtJob(job.folder);  // It may have ended meanwhile, or have a new coordinator.
    if (has_exited && job.launcher) reply = job.launcher->Ask(request, patience);
  }
  JobView view{.id = job.Id(), .state = job.StateName(), .record = job.record};
  if (reply) {
    *view.record.mutable_report() = reply->report();
    *view.record.mutable_chronicle() = SpliceChronicles(job.record.chronicle(), reply->chronicle());
    view.usage.assign(reply->usage().begin(), reply->usage().end());
    view.remark = reply->refusal() + reply->note();
  } else if (job.state == JobState::kRunning) {
    view.state = "unresponsive";
    view.remark = "the launcher does not answer; it may be paused, as by Ctrl-Z";
  } else if (job.state == JobState::kElsewhere) {
    view.remark = WhereItRuns(job) + "; ask there whether it still runs";
  } else if (job.state == JobState::kMoving) {
    view.remark = kIsMoving;
  }
  return view;
}

}  // namespace dslaunch
