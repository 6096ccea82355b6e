#include "launcher/model/progress/rank_progress.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace dslaunch {
namespace {

constexpr double kLeastStaleSeconds = 10;
constexpr double kStalePauses = 3;

bool IsSameNumber(std::optional<double> one, std::optional<double> other) {
  return one == other || (one && other && std::isnan(*one) && std::isnan(*other));
}

}  // namespace

RankProgress::Change RankProgress::Add(const Reading& reading, Moment moment) {
  if (reports_) return {};
  Change change;
  if (reading.step) {
    const StepSource::Verdict verdict = source_.Judge(reading);
    if (verdict == StepSource::Verdict::kOtherWork) return change;
    change.is_new_count = verdict == StepSource::Verdict::kNewCount;
    if (verdict != StepSource::Verdict::kOtherCount) TakeStep(reading, moment, change);
  } else if (reading.loss && reading.loss_doubt <= 1) {
    if (const std::optional<Reading> bar = source_.OnLossAlone()) {
      change.is_new_count = true;
      TakeStep(*bar, moment, change);
    }
  }
  if (latest_.lacks_step()) latest_.set_source(reading.source);
  TakeLoss(reading, change);
  if (reading.step || change.loss || reading.source == v1::Progress::PATTERN) {
    for (const auto& [name, value] : reading.values) (*latest_.mutable_values())[name] = value;
  }
  if (change.step || (change.loss && latest_.lacks_step())) NoteMove(moment);
  return change;
}

RankProgress::Change RankProgress::AddReport(const v1::Progress& report, Moment moment) {
  const std::optional<double> loss = Loss();
  Change change{.step = !std::exchange(reports_, true) || report.step() != latest_.step()};
  latest_ = report;
  change.loss = Loss() && (change.step || !IsSameNumber(loss, Loss()));
  change.has_diverged = change.loss && !std::isfinite(Loss().value_or(0));
  if (change.step) NoteMove(moment);
  return change;
}

std::optional<double> RankProgress::Loss() const {
  const auto loss = latest_.values().find("loss");
  return loss == latest_.values().end() ? std::nullopt : std::optional(loss->second);
}

v1::Progress RankProgress::AsOf(double now) const {
  v1::Progress progress = latest_;
  if (!moved_at_) return progress;
  progress.set_age_seconds(std::max(now - *moved_at_, 0.0));
  const double rate = progress.steps_per_second();
  if (rate <= 0 && pause_count_ == 0) return progress;
  const double usual = std::max(rate > 0 ? 1 / rate : 0, std::ranges::max(pauses_));
  if (progress.age_seconds() > std::max(kLeastStaleSeconds, kStalePauses * usual)) {
    progress.set_is_stale(true);
    progress.clear_steps_per_second();
  }
  return progress;
}

void RankProgress::TakeStep(const Reading& reading, Moment moment, Change& change) {
  if (change.is_new_count) {
    counter_ = {};
    marked_at_.reset();
    latest_.clear_steps_per_second();
  }
  counter_.Add(reading.step.value_or(0), reading);
  change.step = change.is_new_count || counter_.Step() != latest_.step();
  latest_.set_source(reading.source);
  latest_.set_lacks_step(false);
  latest_.set_step(counter_.Step());
  latest_.clear_total();
  if (const auto total = counter_.Total()) latest_.set_total(*total);
  if (reading.steps_per_second && std::isfinite(*reading.steps_per_second)) {
    latest_.set_steps_per_second(*reading.steps_per_second);
  } else if (change.step) {
    MeasureRate(moment);
  }
}

void RankProgress::TakeLoss(const Reading& reading, Change& change) {
  if (!reading.loss) return;
  const bool is_bar = reading.source == v1::Progress::BAR;
  const bool is_named = !reading.loss_name.empty();  // Or it is the user's choice, or betrayed.
  // Beside losses that come with their steps, one without is an epoch's mean or the like.
  constexpr int kWithoutStep = 4;
  int doubt = reading.loss_doubt + (reading.step ? 0 : kWithoutStep);
  if (reading.source == v1::Progress::PATTERN) doubt = -1;
  if (is_named && (reading.loss_name != loss_name_ || doubt != loss_doubt_)) {
    // A doubtful one that has come only once may be a setting.
    const bool is_settled = losses_ > 1 || loss_doubt_.value_or(0) % kWithoutStep < 2;
    if (loss_doubt_ && is_settled && doubt >= loss_doubt_) return;
    loss_name_ = reading.loss_name;
    losses_ = 0;
    has_had_finite_loss_ = false;
  }
  if (is_named || doubt < 0) loss_doubt_ = doubt;
  if (is_bar && !change.step && IsSameNumber(Loss(), reading.loss)) return;  // Only drawn again.
  change.loss = true;
  (*latest_.mutable_values())["loss"] = *reading.loss;

  // A bar may show NaN until it has a first loss.
  constexpr int kNanDrawings = 100;
  losses_ = std::min(losses_ + 1, kNanDrawings);
  has_had_finite_loss_ = has_had_finite_loss_ || std::isfinite(*reading.loss);
  const bool is_plain = !is_named || (!is_bar && doubt <= 1);
  change.has_diverged = !std::isfinite(*reading.loss) && (is_plain || has_had_finite_loss_ ||
                                                          losses_ >= (is_bar ? kNanDrawings : 3));
}

void RankProgress::MeasureRate(Moment moment) {
  if (marked_at_ && moment.node >= *marked_at_ && latest_.step() > marked_step_) {
    const double elapsed = moment.node - *marked_at_;
    if (elapsed < 1) return;
    latest_.set_steps_per_second(static_cast<double>(latest_.step() - marked_step_) / elapsed);
  }
  marked_at_ = moment.node;
  marked_step_ = latest_.step();
}

void RankProgress::NoteMove(Moment moment) {
  if (moved_at_) pauses_.at(pause_count_++ % pauses_.size()) = moment.job - *moved_at_;
  moved_at_ = moment.job;
}

}  // namespace dslaunch
