#include "worker/data/sampler.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>

namespace dslaunch::worker {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAreArray;

TEST(Shuffled, EachEpochAndSeedHasItsOwnOrderOfAllItems) {
  EXPECT_THAT(Shuffled(100, 0, 1), UnorderedElementsAreArray(InOrder(100)));
  EXPECT_EQ(Shuffled(100, 0, 1), Shuffled(100, 0, 1));
  EXPECT_NE(Shuffled(100, 0, 1), Shuffled(100, 0, 0));
  EXPECT_NE(Shuffled(100, 0, 1), Shuffled(100, 7, 1));
}

TEST(Sampler, DealsEachBatchFromRankZero) {
  const Sampler sampler(InOrder(9), /*batch_size=*/4, /*rank=*/0, /*world_size=*/3);
  ASSERT_EQ(sampler.BatchCount(), 3U);
  EXPECT_THAT(sampler.ShareOf(0).items, ElementsAre(0, 3));
  EXPECT_THAT(sampler.ShareOf(1).items, ElementsAre(4, 7));
  EXPECT_THAT(sampler.ShareOf(2).items, ElementsAre(8));
  EXPECT_EQ(sampler.ShareOf(2).batch_size, 1U);
}

TEST(Sampler, TheSharesOfABatchAreThatBatchForAnyNumberOfRanks) {
  EXPECT_TRUE(rc::check([] {
    const auto order = Shuffled(*rc::gen::inRange<std::size_t>(0, 200), 1, 0);
    const auto batch_size = *rc::gen::inRange<std::size_t>(1, 40);
    const int world_size = *rc::gen::inRange(1, 50);
    const Sampler alone(order, batch_size, 0, 1);

    std::vector<std::uint32_t> whole_pass;
    for (std::size_t batch = 0; batch < alone.BatchCount(); ++batch) {
      const std::vector<std::uint32_t> expected = alone.ShareOf(batch).items;
      whole_pass.insert(whole_pass.end(), expected.begin(), expected.end());
      std::vector<std::uint32_t> dealt;
      for (int rank = 0; rank < world_size; ++rank) {
        const Share share = Sampler(order, batch_size, rank, world_size).ShareOf(batch);
        RC_ASSERT(share.batch_size == expected.size());
        dealt.insert(dealt.end(), share.items.begin(), share.items.end());
      }
      RC_ASSERT(std::ranges::is_permutation(dealt, expected));
    }
    RC_ASSERT(whole_pass == order);
  }));
}

}  // namespace
}  // namespace dslaunch::worker
