#include "launcher/base/text.h"

#include <gtest/gtest.h>

#include <csignal>
#include <vector>

namespace dslaunch {
namespace {

using namespace std::chrono_literals;

TEST(Text, RanksCollapseIntoRanges) {
  EXPECT_EQ(FormatRanks(std::vector<Rank>{0, 1, 2, 5, 7, 8}), "0-2,5,7-8");
  EXPECT_EQ(FormatRanks({}), "");
}

TEST(Text, DurationsUseTheUnitThatFits) {
  EXPECT_EQ(FormatDuration(250ms), "250 ms");
  EXPECT_EQ(FormatDuration(4250ms), "4.2 s");
  EXPECT_EQ(FormatDuration(30s), "30 s");
  EXPECT_EQ(FormatDuration(185s), "3 min 5 s");
  EXPECT_EQ(FormatDuration(130min), "2 h 10 min");
}

TEST(Text, SignalsAreNamedAndParsed) {
  EXPECT_EQ(SignalName(SIGSEGV), "SIGSEGV");
  EXPECT_EQ(SignalName(40), "signal 40");
  EXPECT_EQ(ParseSignal("usr1"), SIGUSR1);
  EXPECT_EQ(ParseSignal("SIGNOPE"), std::nullopt);
}

TEST(Text, ANumberMustFillTheWholeText) {
  EXPECT_EQ(ParseNumber<int>("42"), 42);
  EXPECT_EQ(ParseNumber<int>("4x"), std::nullopt);
  EXPECT_EQ(ParseNumber<int>(""), std::nullopt);
  EXPECT_EQ(ParseNumber<Rank>("4294967296"), std::nullopt);
}

TEST(Text, OnlyWordsThatNeedItAreQuoted) {
  EXPECT_EQ(ShellJoin(std::vector<std::string>{"a/b.py", "", "it's", "$HOME"}),
            R"(a/b.py '' 'it'\''s' '$HOME')");
}

TEST(NameRanks, StaysShortHoweverManyThereAre) {
  std::vector<Rank> ranks = {3};
  EXPECT_EQ(NameRanks(ranks), "rank 3");
  while (ranks.size() < 10'000) ranks.push_back(ranks.back() + 2);
  const std::string named = NameRanks(ranks);
  EXPECT_TRUE(named.starts_with("ranks 3,5,7,") && named.ends_with(",... (10000 in all)")) << named;
  EXPECT_LT(named.size(), 250);
}

}  // namespace
}  // namespace dslaunch
