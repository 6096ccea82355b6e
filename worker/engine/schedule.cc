#include "worker/engine/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace dslaunch::worker {

double WarmupSchedule::operator()(std::int64_t update) const {
  if (update == 1) return decay == Decay::kCosine ? 0 : min_rate;
  const auto done = static_cast<double>(update - 2);
  const auto length = static_cast<double>(std::max<std::int64_t>(2, warmup_steps));
  if (done < length) {
    const double risen = logarithmic ? std::log(done + 1) / std::log(length) : done / length;
    return std::lerp(min_rate, max_rate, risen);
  }
  if (decay == Decay::kNone) return max_rate;

  const auto total = static_cast<double>(total_steps);
  const double span = std::max(1.0, total - length);
  if (decay == Decay::kLinear) {
    return std::lerp(final_rate, max_rate, std::max(0.0, (total - done) / span));
  }
  const double angle = std::numbers::pi * std::min(1.0, (done - length + 1) / span);
  return std::lerp(final_rate, max_rate, (1 + std::cos(angle)) / 2);
}

}  // namespace dslaunch::worker
