#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "dslaunch/v1/jobs.pb.h"
#include "launcher/command/flags/jobs_command.h"

namespace re2 {
class RE2;
}

namespace dslaunch {

/// --attempt, --since and --grep of `dslaunch logs`.
class LogFilter {
 public:
  explicit LogFilter(const JobsCommand& command);

  /// Leaves only what is wanted of an entry with text, and returns whether anything is. For --grep,
  /// a line waits for its end, and each drawing of a bar counts as a line.
  [[nodiscard]] bool Narrow(v1::LogEntry& entry, Attempt attempt);

  /// The wanted lines that never ended.
  [[nodiscard]] std::vector<v1::LogEntry> TakeUnfinished();

  /// Whether something that is missing just before the entry could have been wanted.
  [[nodiscard]] bool MayWantBefore(const v1::LogEntry& entry, Attempt attempt) const;

 private:
  [[nodiscard]] bool IsRecent(const v1::LogEntry& entry) const;

  std::optional<Attempt> attempt_;
  std::optional<std::chrono::system_clock::time_point> since_;
  std::shared_ptr<const re2::RE2> pattern_;
  std::map<std::pair<Rank, bool>, v1::LogEntry> unfinished_;
};

}  // namespace dslaunch
