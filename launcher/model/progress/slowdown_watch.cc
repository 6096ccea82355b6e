#include "launcher/model/progress/slowdown_watch.h"

#include <algorithm>
#include <utility>

namespace dslaunch {
namespace {

constexpr double kStretchSeconds = 5;
constexpr std::size_t kStretchesInARow = 3;
constexpr std::size_t kUsualStretches = 24;
/// A little over a half, or noise would hide every other rate that has exactly halved.
constexpr double kSlowShare = 0.55;

double MedianRate(std::deque<double> rates) {
  std::ranges::sort(rates);
  return rates[(rates.size() - 1) / 2];
}

}  // namespace

std::optional<SlowdownWatch::Slowdown> SlowdownWatch::Add(std::int64_t step, double seconds) {
  const bool goes_on = began_at_ && step > began_with_ && seconds >= *began_at_;
  const double elapsed = seconds - began_at_.value_or(seconds);
  if (goes_on && elapsed < kStretchSeconds) return std::nullopt;
  const double steps = static_cast<double>(step) - static_cast<double>(began_with_);
  began_at_ = seconds;
  began_with_ = step;
  if (!goes_on) return std::nullopt;

  const double rate = steps / elapsed;
  if (usual_.size() < kStretchesInARow || rate > kSlowShare * MedianRate(usual_)) {
    // They count as usual too: a job that saves every few seconds has many.
    usual_.insert(usual_.end(), slow_.begin(), slow_.end());
    slow_.clear();
    usual_.push_back(rate);
    while (usual_.size() > kUsualStretches) usual_.pop_front();
    return std::nullopt;
  }
  slow_.push_back(rate);
  if (slow_.size() < kStretchesInARow) return std::nullopt;
  const Slowdown slowdown{.from = MedianRate(usual_), .to = MedianRate(slow_)};
  usual_ = std::exchange(slow_, {});
  return slowdown;
}

}  // namespace dslaunch
