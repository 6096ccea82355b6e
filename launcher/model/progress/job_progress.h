#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dslaunch/v1/chronicle.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/progress/curve.h"
#include "launcher/model/progress/line_sampler.h"
#include "launcher/model/progress/progress_pattern.h"
#include "launcher/model/progress/rank_progress.h"
#include "launcher/model/progress/slowdown_watch.h"

namespace dslaunch {

/// Follows what a job's ranks print and report. The job's own progress is that of its *lead*: the
/// lowest rank among those that tell most.
class JobProgress {
 public:
  static constexpr std::size_t kLastLines = 200;

  /// Throws UsageError.
  explicit JobProgress(const std::vector<std::string>& patterns);
  JobProgress(const JobProgress&) = delete;
  JobProgress& operator=(const JobProgress&) = delete;

  void BeginAttempt(Attempt attempt, std::size_t rank_count);
  void OnOutput(Rank rank, Stream stream, std::string_view bytes, Moment moment);
  void OnReport(Rank rank, const v1::Progress& report, Moment moment);

  /// Whether CatchUp has lines to read, or TakeAlarms has any.
  [[nodiscard]] bool HasBacklog() const { return sampler_.IsBehind() || !alarms_.empty(); }
  void CatchUp() { sampler_.CatchUp(); }
  /// DIVERGED and SLOWED, each with its kind, attempt and text.
  [[nodiscard]] std::vector<v1::Happening> TakeAlarms();

  /// Fills in the progress of the job and of its ranks.
  void Complete(v1::Report& report, double now) const;
  void Complete(v1::Chronicle& chronicle) const;

 private:
  void OnLine(const LineSampler::Line& line);
  void KeepLine(const LineSampler::Line& line, std::string_view text);
  void OnChange(Rank rank, RankProgress::Change change, Moment moment);
  void WatchLoss(Rank rank, const RankProgress& progress, bool has_diverged);
  void Alarm(v1::Happening::Kind kind, const std::string& text);

  std::vector<ProgressPattern> patterns_;
  Attempt attempt_ = 0;
  LineSampler sampler_;
  std::map<Rank, RankProgress> ranks_;
  std::optional<Rank> lead_;
  SlowdownWatch slowdown_;
  std::optional<Rank> diverged_;  ///< Until its loss is finite again.
  int divergences_ = 0;
  std::vector<v1::Happening> alarms_;
  Curve curve_;
  std::deque<v1::Chronicle::Line> last_lines_;
};

/// Whether a line is drawn over in place, by tqdm's inner bars or by Rich.
[[nodiscard]] bool IsRedrawn(std::string_view line);

/// "12.5/s", "3.0 s/step"; empty for 0.
[[nodiscard]] std::string FormatRate(double steps_per_second);

}  // namespace dslaunch
