#pragma once

#include <cstdint>

#include "worker/engine/config.h"

namespace dslaunch::worker {

/// Keeps the loss scale of fp16 as high as the gradients allow.
struct LossScale {
  double value = 1;
  std::int64_t clean_steps = 0;  ///< Since the last overflow.
  std::int64_t overflows = 0;    ///< Counted against the hysteresis.

  void AfterCleanStep(const LossScaleConfig& config);

  /// False if a dynamic scale cannot fall any further.
  [[nodiscard]] bool AfterOverflow(const LossScaleConfig& config);
};

}  // namespace dslaunch::worker
