#include "launcher/model/diagnosis/rhythm.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace dslaunch {

void Rhythm::Note(const v1::Activity& activity, Clock::time_point now) {
  // Every node tells of the same step.
  constexpr Duration kSameBeat{900};
  constexpr std::size_t kGapsKept = 15;

  if (activity.is_held_back()) Excuse(now);
  last_sign_ = now;
  reports_progress_ = reports_progress_ || !activity.progress().empty();
  const bool is_step = activity.has_new_collectives() || !activity.progress().empty();
  if (!is_step && stage_ != Stage::kStartUp) return;
  last_beat_ = now;
  if (is_step && stage_ == Stage::kStartUp) {
    Enter(Stage::kFirstStep, now);
    gaps_.clear();
    counted_at_ = now;
  } else if (now - counted_at_ >= kSameBeat) {
    gaps_.push_back(std::chrono::round<Duration>(now - std::exchange(counted_at_, now)));
    if (gaps_.size() > kGapsKept) gaps_.pop_front();
  }
  if (stage_ == Stage::kFirstStep &&
      (reports_progress_ || std::ssize(gaps_) + 1 >= kBeatsOfFirstStep)) {
    Enter(Stage::kStepping, now);
  }
}

void Rhythm::Excuse(Clock::time_point until) {
  if (until <= last_beat_) return;
  stage_since_ += until - std::min(until, last_sign_);
  last_sign_ = std::max(last_sign_, until);
  last_beat_ = counted_at_ = until;
}

Duration Rhythm::UsualGap() const {
  constexpr std::size_t kFewestGaps = 3;
  if (gaps_.size() < kFewestGaps) return {};
  std::vector<Duration> sorted(gaps_.begin(), gaps_.end());
  std::ranges::sort(sorted);
  return sorted[(sorted.size() - 1) / 2];
}

void Rhythm::Enter(Stage stage, Clock::time_point now) {
  stage_ = stage;
  stage_since_ = now;
}

}  // namespace dslaunch
