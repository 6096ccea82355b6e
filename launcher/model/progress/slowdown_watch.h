#pragma once

#include <cstdint>
#include <deque>
#include <optional>

namespace dslaunch {

/// Notices when a job steps at half of its usual rate, and stays there. An evaluation or a
/// checkpoint, however long, is only one slow stretch, and it takes three in a row.
class SlowdownWatch {
 public:
  /// In steps a second.
  struct Slowdown {
    double from = 0;
    double to = 0;
  };

  /// After a slowdown, the new rate becomes the usual one.
  [[nodiscard]] std::optional<Slowdown> Add(std::int64_t step, double seconds);

 private:
  std::optional<double> began_at_;  ///< Of the present stretch.
  std::int64_t began_with_ = 0;
  std::deque<double> usual_;  ///< The rates of earlier stretches.
  std::deque<double> slow_;
};

}  // namespace dslaunch
