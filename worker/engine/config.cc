#include "worker/engine/config.h"

#include <algorithm>
#include <cmath>

namespace dslaunch::worker {

double WarmupSchedule::RateFor(std::int64_t update) const {
  const auto position = static_cast<double>(std::max<std::int64_t>(1, update - 1));
  const auto length = static_cast<double>(std::max<std::int64_t>(2, steps));
  return std::lerp(min_rate, max_rate, std::min(1.0, std::log(position) / std::log(length)));
}

}  // namespace dslaunch::worker
