#include "worker/ddp/stream.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <set>
#include <vector>

namespace dslaunch::worker::ddp {
namespace {

using Items = std::vector<std::uint32_t>;

Items Take(Stream& stream, std::int64_t first_step, std::int64_t steps) {
  Items items;
  for (std::int64_t step = first_step; step < first_step + steps; ++step) {
    const Share share = stream.ShareOf(step);
    items.insert(items.end(), share.items.begin(), share.items.end());
  }
  return items;
}

// The reference counts 391 steps to a pass of 390 batches, and so uses its first order twice.
TEST(Stream, EveryPassOverCifar10HasAnOrderOfItsOwn) {
  Stream stream(50'000, 128, /*seed=*/0, /*rank=*/0, /*world_size=*/2);
  EXPECT_EQ(stream.PassOf(389), 0);
  EXPECT_EQ(stream.PassOf(390), 1);
  std::set<Items> first_batches;
  for (std::int64_t pass = 0; pass < 20; ++pass) first_batches.insert(Take(stream, pass * 390, 1));
  EXPECT_EQ(first_batches.size(), 20);
}

TEST(Stream, EachPassDropsOtherImages) {
  Stream stream(100, 30, /*seed=*/0, /*rank=*/0, /*world_size=*/1);
  const Items seen = Take(stream, 0, 30);
  EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), 100);
}

RC_GTEST_PROP(Stream, InAPassTheRanksGetWholeBatchesAndNoImageTwice, (std::uint32_t seed)) {
  const auto count = *rc::gen::inRange<std::size_t>(1, 200);
  const auto batch = *rc::gen::inRange<std::size_t>(1, count + 1);
  const int ranks = *rc::gen::inRange(1, 9);
  const auto steps = static_cast<std::int64_t>(count / batch);
  const std::int64_t first_step = *rc::gen::inRange(0, 1000) * steps;

  Items seen;
  for (int rank = 0; rank < ranks; ++rank) {
    Stream stream(count, batch, seed, rank, ranks);
    const Items own = Take(stream, first_step, steps);
    seen.insert(seen.end(), own.begin(), own.end());
  }
  RC_ASSERT(seen.size() == count - (count % batch));
  RC_ASSERT(std::set(seen.begin(), seen.end()).size() == seen.size());
}

RC_GTEST_PROP(Stream, ANewStreamGoesOnFromAnyStep, (std::uint32_t seed)) {
  const std::int64_t stop = *rc::gen::inRange(0, 50);
  Stream unbroken(50, 7, seed, /*rank=*/1, /*world_size=*/3);
  Take(unbroken, 0, stop);
  Stream resumed(50, 7, seed, /*rank=*/1, /*world_size=*/3);
  RC_ASSERT(Take(resumed, stop, 20) == Take(unbroken, stop, 20));
}

TEST(SeedFor, NeighbouringSeedsAndPurposesShareNoDrawsInAFullRunOn64Ranks) {
  constexpr std::uint32_t kDraws = 400'001 * 64;
  std::set<std::uint32_t> starts;
  for (std::uint32_t seed = 0; seed < 10; ++seed) {
    for (const Draws draws : {Draws::kTraining, Draws::kHeldOut, Draws::kSamples}) {
      const auto start = static_cast<std::uint32_t>(SeedFor(draws, seed, 0));
      for (const std::uint32_t other : starts) {
        EXPECT_GT(std::min(start - other, other - start), kDraws);
      }
      starts.insert(start);
    }
  }
}

}  // namespace
}  // namespace dslaunch::worker::ddp
