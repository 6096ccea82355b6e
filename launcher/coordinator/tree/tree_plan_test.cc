#include "launcher/coordinator/tree/tree_plan.h"

#include <gtest/gtest.h>

#include "launcher/model/placement/limits.h"

namespace dslaunch {
namespace {

TEST(BranchSize, NoJobNeedsMoreThanAFewHundredBranchesOrChildren) {
  for (std::size_t nodes = 257; nodes <= kMaxHosts; ++nodes) {
    const std::size_t size = BranchSize(nodes, 256);
    const std::size_t most = nodes <= 65'537 ? 256 : 317;
    ASSERT_LE(size, most) << nodes;
    ASSERT_GE(size * most, nodes - 1) << nodes;
  }
}

TEST(BranchSize, BranchesAreAlike) { EXPECT_EQ(BranchSize(259, 256), 129); }

}  // namespace
}  // namespace dslaunch
