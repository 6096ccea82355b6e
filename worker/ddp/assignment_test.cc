#include "worker/ddp/assignment.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "worker/kernels/testing.h"

namespace dslaunch::worker::ddp {
namespace {

std::vector<std::int64_t> Solve(const at::Tensor& costs,
                                at::Device device = kernels::TestDevice()) {
  const at::Tensor columns = SolveAssignment(costs.to(device)).cpu();
  const auto* first = columns.const_data_ptr<std::int64_t>();
  return {first, first + columns.numel()};
}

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
  const auto side = static_cast<std::int64_t>(size);
  const std::vector<std::int64_t> chosen = Solve(at::tensor(costs, at::kDouble).view({side, side}));

  std::vector<std::int64_t> other(size);
  std::iota(other.begin(), other.end(), 0);
  RC_ASSERT(std::ranges::is_permutation(chosen, other));
  double least = TotalCost(costs, other);
  while (std::ranges::next_permutation(other).found) {
    least = std::min(least, TotalCost(costs, other));
  }
  RC_ASSERT(TotalCost(costs, chosen) == least);
}

TEST(Assignment, PairsPointsOnALineInTheirOrder) {
  at::manual_seed(0);
  for (const std::int64_t size : {1, 33, 128, 300}) {
    const at::Tensor from = at::randn({size}, at::kDouble);
    const at::Tensor to = at::randn({size}, at::kDouble);
    const at::Tensor expected = to.argsort().index_select(0, from.argsort().argsort());
    EXPECT_TRUE(at::tensor(Solve(-at::outer(from, to))).equal(expected)) << size;
  }
}

TEST(Assignment, SolvesAProblemThatOutgrowsTheWorkspace) {
  at::manual_seed(0);
  const at::Tensor hidden = at::randperm(2000, at::kLong);
  const at::Tensor costs = at::rand({2000, 2000}).scatter_(1, hidden.unsqueeze(1), -1);
  EXPECT_TRUE(at::tensor(Solve(costs)).equal(hidden));
}

TEST(Assignment, AGpuBreaksTiesAsTheCpuDoes) {
  if (kernels::TestDevice().is_cpu()) GTEST_SKIP() << "no GPU";
  at::manual_seed(0);
  for (const std::int64_t size : {5, 64, 128, 300}) {
    const at::Tensor costs = at::randint(20, {size, size}, at::kFloat);
    EXPECT_EQ(Solve(costs), Solve(costs, at::kCPU)) << size;
  }
}

// A GPU cannot throw, and what it returns is used to index.
TEST(Assignment, CostsThatAreNotFiniteStillGiveAPermutation) {
  at::manual_seed(0);
  using Limits = std::numeric_limits<double>;
  for (const double bad : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
    for (const double share : {0.05, 1.0}) {
      const at::Tensor costs = at::rand({40, 40}).masked_fill_(at::rand({40, 40}) < share, bad);
      EXPECT_TRUE(at::tensor(Solve(costs)).msort().equal(at::arange(40))) << bad;
    }
  }
}

}  // namespace
}  // namespace dslaunch::worker::ddp
