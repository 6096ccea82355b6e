#include "launcher/node/devices/binding.h"

#include <gmock/gmock.h>

#include "launcher/base/text.h"
#include "launcher/model/placement/lists.h"
#include "launcher/model/placement/test_support.h"
#include "launcher/node/devices/cpus.h"

namespace dslaunch {
namespace {

using Binding = v1::CpuBinding;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// 2 sockets, 4 NUMA nodes, 8 caches, 16 cores. As on x86, core N has threads N and N + 16.
CpuLayout Server(const char* allowed = "0-31") {
  return LoadCpuLayout(ParseCoreList(allowed, "test"),
                       "pack:2 numa:2 l3:2 core:2 pu:2(indexes=2*16:1*2)");
}

/// "CPUS xTHREADS" for each.
std::vector<std::string> Describe(const std::vector<CpuShare>& shares) {
  std::vector<std::string> texts;
  texts.reserve(shares.size());
  for (const CpuShare& share : shares) {
    texts.push_back(FormatRanks(share.cpus) + " x" + std::to_string(share.threads));
  }
  return texts;
}

TEST(CpuLayout, OfThisMachineCoversExactlyTheAllowedCpus) {
  EXPECT_EQ(EqualShares(LoadCpuLayout(AllowedCpus()), 1).front().cpus, AllowedCpus());
}

TEST(EqualShares, AreWholeCoresAndLeaveTheRemainder) {
  EXPECT_THAT(Describe(EqualShares(Server(), 3)),
              ElementsAre("0-4,16-20 x5", "5-9,21-25 x5", "10-14,26-30 x5"));
}

TEST(EqualShares, StayInsideTheCpuset) {
  EXPECT_THAT(Describe(EqualShares(Server("2-3,8-9,18"), 2)), ElementsAre("2-3,18 x2", "8-9 x2"));
}

TEST(EqualShares, BindMemoryOnlyInsideOneOfSeveralNumaNodes) {
  EXPECT_THAT(EqualShares(Server(), 4)[2].memory_nodes, ElementsAre(2));
  EXPECT_THAT(EqualShares(Server(), 2)[1].memory_nodes, IsEmpty());
  EXPECT_THAT(EqualShares(LoadCpuLayout({0, 1}, "core:2 pu:1"), 2)[0].memory_nodes, IsEmpty());
}

TEST(EqualShares, FallBackToThreadsAndThenRefuse) {
  EXPECT_THAT(Describe(EqualShares(Server("0-1,16-17"), 3)), ElementsAre("0 x1", "16 x1", "1 x1"));
  EXPECT_THAT(UsageErrorOf([] { return EqualShares(Server("0,16"), 3); }),
              HasSubstr("a CPU for each of 3 ranks, but may use only 2"));
}

TEST(NumaShares, NodeIsTheGpusOwn) {
  EXPECT_THAT(Describe(NumaShares(Server(), Binding::NUMA_NODE, {3, 0, 3})),
              ElementsAre("12-15,28-31 x2", "0-3,16-19 x4", "12-15,28-31 x2"));
}

TEST(NumaShares, SocketHoldsTheGpusNode) {
  EXPECT_THAT(Describe(NumaShares(Server(), Binding::SOCKET, {1, 2})),
              ElementsAre("0-7,16-23 x4", "8-15,24-31 x4"));
}

TEST(NumaShares, ExclusiveSplitsANodeAmongItsGpus) {
  EXPECT_THAT(Describe(NumaShares(Server(), Binding::EXCLUSIVE, {1, 1, 0, 1})),
              ElementsAre("4-5,20-21 x2", "6,22 x1", "0-3,16-19 x4", "7,23 x1"));
  EXPECT_THAT(UsageErrorOf([] { return NumaShares(Server("4,20"), Binding::EXCLUSIVE, {1, 1}); }),
              HasSubstr("cannot make 2 shares from 1 allowed core on NUMA node 1"));
}

TEST(NumaShares, CoreComplexHandsOutTheLargestCachesFirst) {
  EXPECT_THAT(Describe(NumaShares(Server("1-3"), Binding::CORE_COMPLEX, {0, 0, 0})),
              ElementsAre("2-3 x1", "1 x1", "2-3 x1"));
}

TEST(NumaShares, UnknownAndForbiddenHomesAreSpread) {
  EXPECT_THAT(Describe(NumaShares(Server("0-7"), Binding::NUMA_NODE, {std::nullopt, 3})),
              ElementsAre("0-3 x4", "4-7 x4"));
}

}  // namespace
}  // namespace dslaunch
