#include "worker/engine/loss_scale.h"

#include <algorithm>

namespace dslaunch::worker {

void LossScale::AfterCleanStep(const LossScaleConfig& config) {
  if (!config.dynamic) return;
  const bool doubles = clean_steps > 0 && clean_steps % config.window == 0;
  ++clean_steps;
  if (doubles) value *= 2;
  if (doubles || config.consecutive_hysteresis) overflows = 0;
}

bool LossScale::AfterOverflow(const LossScaleConfig& config) {
  clean_steps = 0;
  if (!config.dynamic || ++overflows < config.hysteresis) return true;
  if (value <= config.minimum) return false;
  value = std::max(value / 2, config.minimum);
  return true;
}

}  // namespace dslaunch::worker
