#include "launcher/coordinator/output/likeness.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <vector>

namespace dslaunch {
namespace {

std::string Folded(std::string_view one, std::string_view other) {
  return Likeness(one) == Likeness(other) ? MergeAlike(one, other) : "apart";
}

TEST(Likeness, TimesPidsAndRanksMayDiffer) {
  EXPECT_EQ(
      Folded("2031-05-04 13:00:01,123 [rank0] ready", "2031-05-04 13:00:02,456 [rank12] ready"),
      "2031-05-04 13:00:01,123 [rank*] ready");
  EXPECT_EQ(Folded("W0504 13:00:01.250000 812 a.py:7] x", "W0504 13:00:01.260000 9813 a.py:7] x"),
            "W0504 13:00:01.250000 * a.py:7] x");
  EXPECT_EQ(Folded("pid=5 local_rank: 0 waits for Rank 3", "pid=6 local_rank: 1 waits for Rank 3"),
            "pid=* local_rank: * waits for Rank 3");
}

TEST(Likeness, KnowsTheUsualTimeStamps) {
  for (const std::string lead :
       {"[", "2031-05-04T", "05/04/2031 ", "May  4 ", "[rank 1]: ", "INFO 05-04 ", "INFO|"}) {
    EXPECT_EQ(Folded(lead + "13:00:01 x", lead + "13:00:02 x"), lead + "13:00:01 x");
  }
}

TEST(Likeness, NothingElseMay) {
  EXPECT_EQ(Folded("rank 0 loss 0.5", "rank 1 loss 0.6"), "apart");
  EXPECT_EQ(Folded("step took 00:00:01", "step took 00:09:01"), "apart");
  EXPECT_EQ(Folded("0000:17:00.0 fell off", "0000:65:00.0 fell off"), "apart");
  EXPECT_EQ(Folded("10:22:33:44:55:66 is up", "10:22:34:44:55:66 is up"), "apart");
  EXPECT_EQ(Folded("frank 1", "frank 2"), "apart");
  EXPECT_EQ(Folded("rapid 1", "rapid 2"), "apart");
  EXPECT_EQ(Folded("rank 0.5", "rank 0.7"), "apart");
  EXPECT_EQ(Folded("lora_rank=8", "lora_rank=16"), "apart");
  EXPECT_EQ(Folded("process 100 samples", "process 200 samples"), "apart");
}

TEST(LikenessProperties, AMergedLineIsLikeItsParts) {
  const std::vector<std::string> pieces = {"rank ", "pid=", "1",       "23",  "*",
                                           " ",     "x",    "10:00:0", "\xff"};
  EXPECT_TRUE(rc::check([&] {
    std::string one;
    for (const auto& piece :
         *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces))) {
      one += piece;
    }
    std::string other = one;
    if (const std::size_t at = other.find("rank 1"); at != std::string::npos) other[at + 5] = '7';
    RC_ASSERT(MergeAlike(one, one) == one);
    if (Likeness(one) != Likeness(other)) return;
    RC_ASSERT(MergeAlike(one, other).size() <= one.size());
    RC_ASSERT(Likeness(MergeAlike(one, other)) == Likeness(one));
  }));
}

}  // namespace
}  // namespace dslaunch
