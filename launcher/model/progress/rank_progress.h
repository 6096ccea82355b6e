#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "dslaunch/v1/report.pb.h"
#include "launcher/model/progress/reading.h"
#include "launcher/model/progress/step_counter.h"
#include "launcher/model/progress/step_source.h"

namespace dslaunch {

/// One rank's progress in one attempt. Once it reports, what it prints is ignored.
class RankProgress {
 public:
  /// What was news.
  struct Change {
    bool step = false;
    bool loss = false;
    bool is_new_count = false;  ///< Earlier steps were of something else.
    bool has_diverged = false;  ///< The loss is not finite, and that can be believed.
  };

  RankProgress() { latest_.set_lacks_step(true); }

  [[nodiscard]] Change Add(const Reading& reading, Moment moment);
  [[nodiscard]] Change AddReport(const v1::Progress& report, Moment moment);

  [[nodiscard]] const v1::Progress& Latest() const { return latest_; }
  [[nodiscard]] std::optional<double> Loss() const;
  /// For a rank that still runs: with its age, and without a rate that has gone stale.
  [[nodiscard]] v1::Progress AsOf(double now) const;

 private:
  void TakeStep(const Reading& reading, Moment moment, Change& change);
  void TakeLoss(const Reading& reading, Change& change);
  void MeasureRate(Moment moment);
  void NoteMove(Moment moment);

  v1::Progress latest_;
  bool reports_ = false;
  StepCounter counter_;
  StepSource source_;
  std::optional<int> loss_doubt_;
  std::string loss_name_;
  int losses_ = 0;  ///< Under that name.
  bool has_had_finite_loss_ = false;
  std::optional<double> marked_at_;  ///< Where the rate is measured from, by the node's clock.
  std::int64_t marked_step_ = 0;
  std::optional<double> moved_at_;
  std::array<double, 8> pauses_{};  ///< Between the latest moves, in a ring.
  std::size_t pause_count_ = 0;
};

}  // namespace dslaunch
