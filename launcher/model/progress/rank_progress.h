#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "dslaunch/v1/report.pb.h"
#include "launcher/model/progress/reading.h"
#include "launcher/model/progress/step_counter.h"

namespace dslaunch {

/// One rank's progress in one attempt. Of its sources, steps come from the best that has given any:
/// reports, then the user's pattern, then lines, then bars.
class RankProgress {
 public:
  /// What was news.
  struct Change {
    bool step = false;
    bool loss = false;
  };

  RankProgress() { latest_.set_lacks_step(true); }

  [[nodiscard]] Change Add(const Reading& reading, Moment moment);
  [[nodiscard]] Change AddReport(const v1::Progress& report, Moment moment);

  [[nodiscard]] const v1::Progress& Latest() const { return latest_; }
  [[nodiscard]] std::optional<double> Loss() const;
  /// For a rank that still runs: with its age, and without a rate that has gone stale.
  [[nodiscard]] v1::Progress AsOf(double now) const;

 private:
  /// Whether it is the bar of training, and not that of an evaluation in between.
  [[nodiscard]] bool Follows(const Reading& bar) const;
  [[nodiscard]] bool TakeStep(const Reading& reading, Moment moment);
  [[nodiscard]] bool TakeLoss(const Reading& reading, bool has_stepped);
  void MeasureRate(Moment moment);
  void NoteMove(Moment moment);

  v1::Progress latest_;
  bool reports_ = false;
  StepCounter counter_;
  std::optional<Reading> bar_;        ///< The one that is followed.
  std::optional<Reading> other_bar_;  ///< The latest one that was not.
  std::optional<int> loss_doubt_;
  std::optional<double> marked_at_;  ///< Where the rate is measured from, by the node's clock.
  std::int64_t marked_step_ = 0;
  std::optional<double> moved_at_;
  std::array<double, 8> pauses_{};  ///< Between the latest moves, in a ring.
  std::size_t pause_count_ = 0;
};

}  // namespace dslaunch
