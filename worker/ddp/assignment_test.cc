#include "worker/ddp/assignment.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace dslaunch::worker::ddp {
namespace {

double TotalCost(const std::vector<double>& costs, const std::vector<std::int64_t>& columns) {
  double total = 0;
  for (std::size_t row = 0; row < columns.size(); ++row) {
    total += costs[(row * columns.size()) + static_cast<std::size_t>(columns[row])];
  }
  return total;
}

RC_GTEST_PROP(Assignment, IsAPermutationThatNoOtherBeats, ()) {
  const auto size = *rc::gen::inRange<std::size_t>(0, 7);
  // Few values, so that ties are common.
  const auto costs = *rc::gen::container<std::vector<double>>(
      size * size, rc::gen::cast<double>(rc::gen::resize(100, rc::gen::inRange(-5, 6))));
  const std::vector<std::int64_t> chosen = SolveAssignment(costs, size);

  std::vector<std::int64_t> other(size);
  std::iota(other.begin(), other.end(), 0);
  RC_ASSERT(std::ranges::is_permutation(chosen, other));
  double least = TotalCost(costs, other);
  while (std::ranges::next_permutation(other).found) {
    least = std::min(least, TotalCost(costs, other));
  }
  RC_ASSERT(TotalCost(costs, chosen) == least);
}

TEST(Assignment, RefusesACostThatIsNotANumber) {
  const std::vector<double> costs = {1, 2, std::numeric_limits<double>::quiet_NaN(), 4};
  EXPECT_THROW(static_cast<void>(SolveAssignment(costs, 2)), std::invalid_argument);
}

}  // namespace
}  // namespace dslaunch::worker::ddp
