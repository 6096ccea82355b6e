#include "launcher/command/pictures/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

namespace dslaunch {
namespace {

constexpr std::size_t kAxisColumns = 10;

/// Each character holds two dots by four.
class Dots {
 public:
  explicit Dots(ChartSize size) : size_(size), cells_(size.columns * size.rows) {}

  [[nodiscard]] std::size_t Width() const { return size_.columns * 2; }
  [[nodiscard]] std::size_t Height() const { return size_.rows * 4; }

  void SetColumn(std::size_t x, std::pair<std::size_t, std::size_t> ends) {
    constexpr std::array<unsigned, 8> kBits = {0x01, 0x08, 0x02, 0x10, 0x04, 0x20, 0x40, 0x80};
    for (std::size_t y = ends.first; y <= ends.second; ++y) {
      cells_.at((y / 4 * size_.columns) + (x / 2)) |= kBits.at((y % 4 * 2) + (x % 2));
    }
  }
  void Flag(std::size_t x) { cells_.at(x / 2) |= kFlagged; }

  [[nodiscard]] std::string Row(std::size_t row) const {
    std::string text;
    for (const unsigned cell : std::span(cells_).subspan(row * size_.columns, size_.columns)) {
      if (cell == 0 || cell >= kFlagged) {
        text += cell == 0 ? ' ' : '!';
      } else {  // U+2800 and the dots, in UTF-8.
        text += {'\xE2', static_cast<char>(0xA0U | (cell >> 6U)),
                 static_cast<char>(0x80U | (cell & 0x3FU))};
      }
    }
    return text;
  }

 private:
  static constexpr unsigned kFlagged = 0x100;

  ChartSize size_;
  std::vector<unsigned> cells_;
};

struct Range {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void Include(double value) {
    if (!std::isfinite(value)) return;
    low = std::min(low, value);
    high = std::max(high, value);
  }

  /// From 0 to `count` - 1.
  [[nodiscard]] std::size_t Place(double value, std::size_t count) const {
    // Halves, so that the difference of two huge numbers is finite.
    const double share = high > low ? ((value / 2) - (low / 2)) / ((high / 2) - (low / 2)) : 0.5;
    if (!std::isfinite(share)) return 0;
    return static_cast<std::size_t>(
        std::lround(std::clamp(share, 0.0, 1.0) * static_cast<double>(count - 1)));
  }
};

/// The mean of each column's points.
std::vector<std::optional<double>> Columns(std::span<const ChartPoint> points, std::size_t width) {
  Range xs;
  for (const ChartPoint& point : points) xs.Include(point.x);
  std::vector<std::optional<double>> means(width);
  std::vector<double> counts(width);
  for (const ChartPoint& point : points) {
    const std::size_t x = xs.Place(point.x, width);
    const double share = 1 / ++counts[x];
    means[x] = (means[x].value_or(0) * (1 - share)) + (point.y * share);
  }
  return means;
}

void DrawLine(Dots& dots, const std::vector<std::optional<double>>& columns, const Range& ys) {
  std::optional<std::pair<std::size_t, std::size_t>> last;
  for (std::size_t x = 0; x < columns.size(); ++x) {
    const std::optional<double> value = columns[x];
    if (!value) continue;
    if (!std::isfinite(*value)) {
      dots.Flag(x);
      last.reset();
      continue;
    }
    const std::size_t y = dots.Height() - 1 - ys.Place(*value, dots.Height());
    const auto [from_x, from_y] = last.value_or(std::pair(x, y));
    dots.SetColumn(x, {y, y});
    std::size_t before = from_y;
    for (std::size_t at = from_x + 1; at <= x; ++at) {
      const std::size_t now = ((from_y * (x - at)) + (y * (at - from_x))) / (x - from_x);
      dots.SetColumn(at, std::minmax(before, now));
      before = now;
    }
    last = {x, y};
  }
}

}  // namespace

std::vector<std::string> DrawChart(std::span<const ChartPoint> points, ChartSize size,
                                   bool starts_at_zero) {
  Dots dots(
      {.columns = std::max(size.columns, kAxisColumns + 1) - kAxisColumns, .rows = size.rows});
  const std::vector<std::optional<double>> columns = Columns(points, dots.Width());
  Range ys;
  for (const std::optional<double>& value : columns) {
    if (value) ys.Include(*value);
  }
  if (starts_at_zero) ys.Include(0);
  DrawLine(dots, columns, ys);

  std::vector<std::string> rows;
  for (std::size_t row = 0; row < size.rows; ++row) {
    const bool has_label = ys.low <= ys.high && (row == 0 || row + 1 == size.rows);
    const std::string label = has_label ? fmt::format("{:.3g}", row == 0 ? ys.high : ys.low) : "";
    rows.push_back(fmt::format("{:>9.9}{}{}", label, has_label ? "┤" : "│", dots.Row(row)));
  }
  return rows;
}

}  // namespace dslaunch
