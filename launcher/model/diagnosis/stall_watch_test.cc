#include "launcher/model/diagnosis/stall_watch.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "launcher/model/diagnosis/test_ranks.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using Outcome = StallWatch::Outcome;

/// Ranks 0 and 2 wait for rank 1.
class StallWatchTest : public testing::Test {
 protected:
  /// Changes rank 1's stack for a look that many seconds into the stall.
  using Conduct = std::function<void(v1::RankStack&, double seconds)>;

  void Step(int count, Duration gap = 1s) {
    v1::Activity activity;
    activity.set_has_new_collectives(true);
    for (int i = 0; i < count; ++i) {
      rhythm.Note(activity, now += gap);
      static_cast<void>(watch.CatchUp());
    }
  }

  /// Looks until there is an outcome, or the stall has lasted `limit`.
  Outcome Stall(Duration limit, const Conduct& conduct, const std::string& function = "load") {
    while (*watch.NextLook() <= rhythm.LastBeat() + limit) {
      now = *watch.NextLook();
      TestRanks ranks(3);
      ranks.Wait(0, 5);
      ranks.Wait(2, 5);
      ranks.Reach(1, 4);
      conduct(ranks.Put(1, function, 40),
              std::chrono::duration<double>(now - rhythm.LastBeat()).count());
      if (const Outcome outcome = Look(ranks); outcome != Outcome::kNothingNew) return outcome;
    }
    return Outcome::kNothingNew;
  }

  Outcome Look(const TestRanks& ranks) {
    watch.BeginLook();
    return watch.EndLook(ranks.evidence, now);
  }

  static void Rest(v1::RankStack& /*stack*/, double /*seconds*/) {}
  static void Compute(v1::RankStack& stack, double seconds) { stack.set_cpu_seconds(seconds); }

  Clock::time_point now;
  Rhythm rhythm{now};
  StallWatch watch{rhythm, 3, 5min};
};

TEST_F(StallWatchTest, ARankThatRestsIsNamedOnceWithinTwentySeconds) {
  Step(3);
  EXPECT_EQ(Stall(20s, Rest), Outcome::kHung);
  EXPECT_EQ(watch.Latest()->finding.OddRank(), 1);
  EXPECT_EQ(Stall(1h, Rest), Outcome::kNothingNew);
}

TEST_F(StallWatchTest, RanksThatHaveAllArrivedAreSeenToWaitAtTheSecondLook) {
  Step(3);
  TestRanks ranks(3);
  for (const Rank rank : {0, 1, 2}) ranks.Wait(rank, 5);
  for (const bool sees : {false, true}) {
    now = *watch.NextLook();
    EXPECT_EQ(Look(ranks), Outcome::kNothingNew);
    EXPECT_EQ(watch.SeesRanksWait(), sees);
  }
}

TEST_F(StallWatchTest, SmallMessagesAreWorkUnlessACollectiveWaits) {
  Step(3);
  for (std::uint64_t look = 0; look < 8; ++look) {
    now = *watch.NextLook();
    TestRanks ranks(2);
    ranks.Put(0, "feed", 40).set_own_tcp_bytes(look);
    ranks.Wait(1, 4).set_is_done(true);
    EXPECT_EQ(Look(ranks), Outcome::kNothingNew);
  }
  Step(1);
  const auto chat = [](v1::RankStack& stack, double seconds) {
    stack.set_own_tcp_bytes(static_cast<std::uint64_t>(seconds));
  };
  EXPECT_EQ(Stall(20s, chat), Outcome::kHung);
}

TEST_F(StallWatchTest, SpinningAndPollingAreNoWork) {
  const Conduct spins = [](v1::RankStack& stack, double seconds) {
    stack.set_cpu_seconds(seconds);
    stack.set_spins(true);
  };
  const Conduct polls = [](v1::RankStack& stack, double) { stack.set_sleep_seconds(0.5); };
  Step(3);
  EXPECT_EQ(Stall(20s, spins, "spin"), Outcome::kHung);
  Step(1);
  EXPECT_EQ(Stall(20s, polls, "poll"), Outcome::kHung);
}

TEST_F(StallWatchTest, WorkIsNoHangButALongWaitIsMentioned) {
  const Conduct writes = [](v1::RankStack& stack, double seconds) {
    stack.set_moved_bytes(static_cast<std::uint64_t>(seconds * 5e6));
  };
  for (const Conduct& work : {Conduct(Compute), writes}) {
    Step(3);
    EXPECT_EQ(Stall(5min - 1s, work), Outcome::kNothingNew);
    EXPECT_EQ(Stall(7min, work), Outcome::kLongWait);
    EXPECT_EQ(Stall(1h, work), Outcome::kNothingNew);
  }
}

TEST_F(StallWatchTest, ACheckpointMayRestForMinutes) {
  Step(3);
  EXPECT_EQ(Stall(5min - 1s, Rest, "save_model"), Outcome::kNothingNew);
  EXPECT_EQ(Stall(7min, Rest, "save_model"), Outcome::kHung);
}

TEST_F(StallWatchTest, OnlyASleepThatEndsSoonIsAPause) {
  const auto sleeps = [](double length) {
    return [=](v1::RankStack& stack, double seconds) { stack.set_sleep_seconds(length - seconds); };
  };
  Step(3);
  EXPECT_EQ(Stall(100s, sleeps(100), "nap"), Outcome::kNothingNew);
  Step(1);
  EXPECT_EQ(Stall(20s, sleeps(1000)), Outcome::kHung);
}

TEST_F(StallWatchTest, APlaceWhereTheJobHasGoneOnIsKnownNextTime) {
  Step(3);
  EXPECT_EQ(Stall(20s, Rest), Outcome::kHung);
  Step(1, 24s);
  EXPECT_EQ(Stall(100s, Rest), Outcome::kNothingNew);
  EXPECT_EQ(Stall(200s, Rest), Outcome::kHung);
  Step(1);
  EXPECT_EQ(Stall(20s, Rest, "elsewhere"), Outcome::kHung);
}

TEST_F(StallWatchTest, SlowStepsEarnMorePatience) {
  Step(5, 1min);
  EXPECT_EQ(Stall(3min - 1s, Rest), Outcome::kNothingNew);
  EXPECT_EQ(Stall(4min, Rest), Outcome::kHung);
}

TEST_F(StallWatchTest, ProofTakesTwoLooksAtOneStall) {
  TestRanks ranks(2);
  ranks.Wait(0, 5);
  ranks.Wait(1, 5).set_name("barrier");
  Step(1);
  EXPECT_EQ(Look(ranks), Outcome::kNothingNew);
  watch.BeginLook();
  Step(1);
  EXPECT_EQ(watch.EndLook(ranks.evidence, now), Outcome::kNothingNew);
  EXPECT_EQ(Look(ranks), Outcome::kNothingNew);
  EXPECT_EQ(Look(ranks), Outcome::kHopeless);
}

TEST_F(StallWatchTest, AnExitIsProofOnlyWhileTheRestDoNothingElse) {
  enum Doing : std::uint8_t { kWaiting, kWaitingForGpu, kComputing, kSaving, kPrinting, kPosted };
  for (const Doing doing : {kWaiting, kWaitingForGpu, kComputing, kSaving, kPrinting, kPosted}) {
    Step(1);
    Outcome worst = Outcome::kNothingNew;
    for (int look = 0; look < 8; ++look) {
      now = *watch.NextLook();
      TestRanks ranks(2);
      ranks.evidence.finished = {1};
      v1::Collective& call = ranks.Wait(0, 5);
      call.set_is_p2p(doing == kPosted);
      call.set_name(doing == kPosted ? "recv 0<-1" : "all_reduce");
      ranks.evidence.stacks.clear();
      v1::RankStack& stack = ranks.Put(0, doing == kSaving ? "save" : "step", 9);
      if (doing == kWaitingForGpu || doing == kComputing) stack.set_state(v1::RankStack::RUNNING);
      stack.set_uses_gpu(doing != kComputing);
      if (doing == kPrinting) rhythm.Note({}, now);
      worst = std::max(worst, Look(ranks));
    }
    EXPECT_EQ(worst == Outcome::kHopeless, doing <= kWaitingForGpu) << int{doing};
  }
}

TEST_F(StallWatchTest, RanksThatRestWithoutEverHavingSteppedAreLeftAlone) {
  TestRanks ranks(3);
  for (Rank rank = 0; rank < 3; ++rank) ranks.Put(rank, "serve", 9);
  for (int look = 0; look < 100; ++look) {
    now = *watch.NextLook();
    ASSERT_EQ(Look(ranks), Outcome::kNothingNew);
  }
}

}  // namespace
}  // namespace dslaunch
