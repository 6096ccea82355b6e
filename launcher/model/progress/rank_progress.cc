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

bool IsComplete(const Reading& bar) { return bar.total && bar.step >= bar.total; }

}  // namespace

RankProgress::Change RankProgress::Add(const Reading& reading, Moment moment) {
  if (reports_) return {};
  Change change;
  if (reading.source == v1::Progress::BAR && !Follows(reading)) {
    if (!reading.is_nested) other_bar_ = reading;
    return change;
  }
  if (!reading.step && reading.loss && other_bar_ && bar_ && IsComplete(*bar_) &&
      !IsComplete(*other_bar_)) {
    change.step = TakeStep(*std::exchange(other_bar_, std::nullopt), moment);  // A second training.
  }
  change.step = TakeStep(reading, moment) || change.step;
  if (latest_.lacks_step()) latest_.set_source(reading.source);
  change.loss = TakeLoss(reading, change.step);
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

bool RankProgress::Follows(const Reading& bar) const {
  if (!bar_) return true;
  const bool is_deeper = bar.is_nested && !bar_->is_nested;
  if (bar.label == bar_->label && !is_deeper && (bar.total == bar_->total || !bar.label.empty())) {
    return true;
  }
  if (bar.loss) return !bar_->loss || bar.is_nested || !bar_->is_nested;
  // An inner bar is drawn last without its indent.
  return !loss_doubt_ && !bar.is_nested && (IsComplete(*bar_) || !IsComplete(bar));
}

bool RankProgress::TakeStep(const Reading& reading, Moment moment) {
  if (!reading.step || (!latest_.lacks_step() && reading.source > latest_.source())) return false;
  const bool is_bar = reading.source == v1::Progress::BAR;
  const bool is_another_bar = is_bar && bar_ && bar_->total != reading.total &&
                              (bar_->label != reading.label || !reading.epoch);
  if (reading.source != latest_.source() || is_another_bar) {
    counter_ = {};
    marked_at_.reset();
    latest_.clear_steps_per_second();
  }
  if (is_bar) bar_ = reading;
  counter_.Add(*reading.step, reading);
  const bool has_stepped = latest_.lacks_step() || counter_.Step() != latest_.step();
  latest_.set_source(reading.source);
  latest_.set_lacks_step(false);
  latest_.set_step(counter_.Step());
  latest_.clear_total();
  if (const auto total = counter_.Total()) latest_.set_total(*total);
  if (reading.steps_per_second && std::isfinite(*reading.steps_per_second)) {
    latest_.set_steps_per_second(*reading.steps_per_second);
  } else if (has_stepped) {
    MeasureRate(moment);
  }
  return has_stepped;
}

bool RankProgress::TakeLoss(const Reading& reading, bool has_stepped) {
  if (!reading.loss) return false;
  // Beside losses that come with their steps, one without is an epoch's mean or the like.
  constexpr int kWithoutStep = 4;
  int doubt = reading.loss_doubt + (reading.step ? 0 : kWithoutStep);
  if (reading.source == v1::Progress::PATTERN) doubt = -1;
  if (doubt > loss_doubt_.value_or(doubt)) return false;
  const bool is_redrawn =
      reading.source == v1::Progress::BAR && !has_stepped && IsSameNumber(Loss(), reading.loss);
  loss_doubt_ = doubt;
  (*latest_.mutable_values())["loss"] = *reading.loss;
  return !is_redrawn;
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
