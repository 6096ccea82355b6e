#pragma once

#include <cstdint>

namespace dslaunch::worker {

/// DeepSpeed's WarmupLR, WarmupDecayLR and WarmupCosineLR, as a Schedule.
struct WarmupSchedule {
  enum class Decay : std::uint8_t { kNone, kLinear, kCosine };

  double min_rate = 0;
  double max_rate = 1e-3;
  std::int64_t warmup_steps = 1000;
  bool logarithmic = true;

  Decay decay = Decay::kNone;
  std::int64_t total_steps = 0;
  double final_rate = 0;

  /// As in DeepSpeed, the rise starts only after the second update.
  double operator()(std::int64_t update) const;
};

}  // namespace dslaunch::worker
