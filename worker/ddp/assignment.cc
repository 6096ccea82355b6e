#include "worker/ddp/assignment.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace dslaunch::worker::ddp {
namespace {

/// Seats one row at a time along the cheapest chain of swaps, found by Dijkstra's algorithm. Prices
/// on the columns keep every seated row in its cheapest column, so no edge has a negative length.
class Seating {
 public:
  Seating(std::span<const double> costs, std::size_t size)
      : costs_(costs),
        size_(size),
        column_of_(size, kNobody),
        row_in_(size, kNobody),
        price_(size),
        distance_(size),
        reached_from_(size),
        columns_(size) {}

  void Seat(std::size_t newcomer) {
    std::iota(columns_.begin(), columns_.end(), std::size_t{0});
    std::ranges::fill(distance_, std::numeric_limits<double>::infinity());
    settled_ = 0;
    std::size_t column = SettleNearest(newcomer, 0);
    while (row_in_[column] != kNobody) {
      const std::size_t row = row_in_[column];
      column = SettleNearest(row, distance_[column] - PricedCost(row, column));
    }
    for (const std::size_t passed : std::span(columns_).first(settled_)) {
      price_[passed] += distance_[column] - distance_[passed];
    }
    while (column != kNobody) {
      const std::size_t row = row_in_[column] = reached_from_[column];
      std::swap(column, column_of_[row]);
    }
  }

  [[nodiscard]] std::vector<std::int64_t> Columns() const {
    return {column_of_.begin(), column_of_.end()};
  }

 private:
  static constexpr std::size_t kNobody = std::numeric_limits<std::size_t>::max();

  [[nodiscard]] double PricedCost(std::size_t row, std::size_t column) const {
    return costs_[(row * size_) + column] + price_[column];
  }

  /// Tries the paths through `row`, which lies at distance `base`, and returns the nearest column.
  std::size_t SettleNearest(std::size_t row, double base) {
    std::size_t nearest = settled_;
    for (std::size_t i = settled_; i < size_; ++i) {
      const std::size_t column = columns_[i];
      if (const double distance = base + PricedCost(row, column); distance < distance_[column]) {
        distance_[column] = distance;
        reached_from_[column] = row;
      }
      if (distance_[column] < distance_[columns_[nearest]]) nearest = i;
    }
    std::swap(columns_[settled_], columns_[nearest]);
    return columns_[settled_++];
  }

  std::span<const double> costs_;
  std::size_t size_;
  std::vector<std::size_t> column_of_;
  std::vector<std::size_t> row_in_;
  std::vector<double> price_;
  std::vector<double> distance_;
  std::vector<std::size_t> reached_from_;
  std::vector<std::size_t> columns_;  ///< The first `settled_` have their final distances.
  std::size_t settled_ = 0;
};

}  // namespace

std::vector<std::int64_t> SolveAssignment(std::span<const double> costs, std::size_t size) {
  if (!std::ranges::all_of(costs, [](double cost) { return std::isfinite(cost); })) {
    throw std::invalid_argument("an assignment problem has a cost that is not finite");
  }
  Seating seating(costs, size);
  for (std::size_t row = 0; row < size; ++row) seating.Seat(row);
  return seating.Columns();
}

}  // namespace dslaunch::worker::ddp
