#pragma once

#include <cstdint>

namespace dslaunch::worker {

struct AdamWConfig {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
};

/// DeepSpeed's WarmupLR: the learning rate rises with the logarithm of the step, then stays.
struct WarmupSchedule {
  double min_rate = 0;
  double max_rate = 1e-3;
  std::int64_t steps = 1000;

  /// `update` counts from 1. As in DeepSpeed, the first two both run at `min_rate`.
  [[nodiscard]] double RateFor(std::int64_t update) const;
};

struct EngineConfig {
  AdamWConfig optimizer;
  WarmupSchedule schedule;
  double gradient_clipping = 0;  ///< The limit on the whole gradient's L2 norm; 0 for none.
};

}  // namespace dslaunch::worker
