#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "dslaunch/v1/chronicle.pb.h"
#include "launcher/base/timer.h"
#include "launcher/coordinator/output/roster.h"
#include "launcher/model/progress/job_progress.h"

namespace dslaunch {

/// Writes down how a job goes: its progress, what happens to it, and its last lines.
class Chronicler {
 public:
  /// `on_alarms` runs a moment after TakeAlarms has come to have some.
  Chronicler(boost::asio::io_context& io, const std::vector<std::string>& progress_patterns,
             std::int64_t started_at_unix_ms, bool is_successor, std::function<void()> on_alarms);

  void BeginAttempt(Attempt attempt, const std::vector<NodeRanks>& nodes);
  void OnOutput(RankStream source, std::string_view bytes, WallTime time);
  void OnProgress(Rank rank, const v1::Progress& progress);

  [[nodiscard]] std::vector<v1::Happening> TakeAlarms() { return progress_.TakeAlarms(); }

  /// Keeps it and returns it, with its time, attempt and whole text. `report` is redacted.
  [[nodiscard]] v1::Happening Note(v1::Happening happening, const v1::Report& report);

  /// Fills in the progress of the job and of its ranks.
  void Complete(v1::Report& report);

  /// Redacted.
  [[nodiscard]] v1::Chronicle SoFar();

  /// Whether that has changed since the last call.
  [[nodiscard]] bool TakeNews() { return std::exchange(has_news_, false); }

 private:
  [[nodiscard]] double Now() const;
  void WatchBacklog();

  Clock::time_point began_at_;
  std::function<void()> on_alarms_;
  JobProgress progress_;
  v1::Chronicle chronicle_;  ///< Without what `progress_` has.
  Timer backlog_;
  bool has_news_ = false;
};

}  // namespace dslaunch
