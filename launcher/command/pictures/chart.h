#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace dslaunch {

struct ChartPoint {
  double x = 0;
  double y = 0;
};

struct ChartSize {
  std::size_t columns = 0;
  std::size_t rows = 0;
};

/// A line in Braille dots, with its range on the left. Each row is `size.columns` wide. The line
/// breaks where y is not finite, and the top row has a ! there. `points` ascend in x.
[[nodiscard]] std::vector<std::string> DrawChart(std::span<const ChartPoint> points, ChartSize size,
                                                 bool starts_at_zero);

}  // namespace dslaunch
