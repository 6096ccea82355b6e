#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace dslaunch::worker {

struct BatchSizes {
  std::int64_t total = 0;         ///< Samples in a step, over all ranks.
  std::int64_t accumulation = 1;  ///< Backward passes in a step.
};

/// DeepSpeed's rule: total = micro x accumulation x ranks, where any two fix the third.
struct BatchRule {
  std::optional<std::int64_t> total;
  std::optional<std::int64_t> micro;
  std::optional<std::int64_t> accumulation;

  /// With neither size, the total is `fallback`, which need not divide. Throws a UsageError that
  /// names `source` if the numbers do not fit.
  [[nodiscard]] BatchSizes Resolve(int ranks, std::int64_t fallback, std::string_view source) const;
};

}  // namespace dslaunch::worker
