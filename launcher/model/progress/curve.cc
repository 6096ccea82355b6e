#include "launcher/model/progress/curve.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace dslaunch {
namespace {

struct Mean {
  double value = 0;
  std::uint64_t count = 0;
};

double MeanOfBoth(Mean one, Mean other) {
  if (one.count == 0) return other.value;
  const double share =
      static_cast<double>(other.count) / static_cast<double>(one.count + other.count);
  return (one.value * (1 - share)) + (other.value * share);
}

void Absorb(v1::CurvePoint& point, const v1::CurvePoint& later) {
  point.set_seconds(later.seconds());
  point.set_attempt(later.attempt());
  if (later.has_step()) point.set_step(later.step());
  if (later.losses() > 0) {
    point.set_loss(MeanOfBoth({point.loss(), point.losses()}, {later.loss(), later.losses()}));
    point.set_losses(point.losses() + later.losses());
  }
  if (later.rates() > 0) {
    point.set_steps_per_second(MeanOfBoth({point.steps_per_second(), point.rates()},
                                          {later.steps_per_second(), later.rates()}));
    point.set_rates(point.rates() + later.rates());
  }
}

}  // namespace

void Curve::Add(const v1::CurvePoint& point) {
  Append(point);
  if (points_.size() <= kMostPoints) return;
  constexpr double kShortestSpan = 1e-6;
  const auto [first, last] = std::ranges::minmax(points_, {}, &v1::CurvePoint::seconds);
  span_seconds_ = std::max(kShortestSpan, 2 * (last.seconds() - first.seconds()) / kMostPoints);
  for (const v1::CurvePoint& earlier : std::exchange(points_, {})) Append(earlier);
}

void Curve::Append(const v1::CurvePoint& point) {
  if (!points_.empty()) {
    v1::CurvePoint& last = points_.back();
    if (span_seconds_ > 0 &&
        std::floor(point.seconds() / span_seconds_) <= std::floor(last.seconds() / span_seconds_)) {
      Absorb(last, point);
      return;
    }
    // A bar is drawn for a step, and again with that step's loss.
    if (point.has_step() && last.has_step() && point.step() == last.step() &&
        point.attempt() == last.attempt() && last.losses() <= 1) {
      if (point.losses() > 0) last.set_losses(0);
      Absorb(last, point);
      return;
    }
  }
  points_.push_back(point);
}

}  // namespace dslaunch
