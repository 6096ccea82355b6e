#include "launcher/command/records/retention.h"

#include <algorithm>
#include <vector>

#include "launcher/base/system_files.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/known_job.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

struct Leftover {
  fs::path folder;
  bool detached = false;
  fs::file_time_type changed_at = fs::file_time_type::min();
  std::uintmax_t bytes = 0;
};

Leftover Weigh(const KnownJob& job) {
  Leftover leftover{.folder = job.folder, .detached = job.record.detached()};
  std::error_code ignored;
  leftover.changed_at = fs::last_write_time(job.folder, ignored);
  for (const fs::path& file : ListFolder(job.folder)) {
    const std::uintmax_t size = fs::file_size(file, ignored);
    if (!ignored) leftover.bytes += size;
  }
  return leftover;
}

std::vector<Leftover> ListLeftovers(const fs::path& root) {
  const auto expired = fs::file_time_type::clock::now() - kRecordExpiry;
  std::vector<Leftover> leftovers;
  for (const fs::path& folder : ListJobFolders(root)) {
    if (!IsOurFolder(folder)) continue;
    const KnownJob job = GlanceAtJob(folder);
    if (!job.IsOver()) continue;
    Leftover leftover = Weigh(job);
    // It may be starting, or running under a newer dslaunch.
    if (job.state == JobState::kUnreadable && leftover.changed_at > expired) continue;
    leftovers.push_back(std::move(leftover));
  }
  return leftovers;
}

}  // namespace

void PruneJobs(const fs::path& root, const Retention& retention) {
  std::vector<Leftover> leftovers = ListLeftovers(root);
  std::ranges::sort(leftovers, std::ranges::greater(), &Leftover::changed_at);
  std::size_t detached = 0;
  std::size_t foreground = 0;
  std::uintmax_t bytes = 0;
  for (const Leftover& leftover : leftovers) {
    std::size_t& count = leftover.detached ? detached : foreground;
    if (count < retention.jobs_of_each_kind && bytes + leftover.bytes <= retention.bytes) {
      ++count;
      bytes += leftover.bytes;
    } else {
      std::error_code ignored;
      fs::remove_all(leftover.folder, ignored);
    }
  }
}

void PruneJobsIfMany(const fs::path& root, const Retention& retention) {
  if (ListJobFolders(root).size() > retention.jobs_of_each_kind * 5 / 2) PruneJobs(root, retention);
}

}  // namespace dslaunch
