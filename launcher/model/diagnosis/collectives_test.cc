#include "launcher/model/diagnosis/collectives.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "launcher/model/diagnosis/test_ranks.h"
#include "launcher/model/diagnosis/watchdog_words.h"

namespace dslaunch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Finding FindingOf(const TestRanks& ranks) { return FindByRecords(ranks.evidence).value(); }

TEST(Collectives, NamesTheRankThatNeverCalledAndWhereItIs) {
  TestRanks ranks(8);
  for (const Rank rank : {0, 1, 2, 4, 5, 6, 7}) ranks.Wait(rank, 1042);
  ranks.Reach(3, 1041);
  ranks.Put(3, "load", 40).mutable_frames(0)->set_code("next(loader)");
  EXPECT_EQ(FindingOf(ranks).sentence,
            "ranks 0-2,4-7 wait in all_reduce #1042 (train.py:88); rank 3 never called it, and is "
            "blocked in `next(loader)` (train.py:40)");
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(3));
  EXPECT_FALSE(FindingOf(ranks).is_proof);
}

TEST(Collectives, SeveralAbsentRanksAreOnlyCandidates) {
  TestRanks ranks(3);
  ranks.Wait(0, 5);
  for (const Rank rank : {1, 2}) ranks.Reach(rank, 4);
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(1, 2));
  EXPECT_THAT(FindingOf(ranks).sentence, HasSubstr("no single rank stands out"));
}

TEST(Collectives, FinishedCallsShowNothing) {
  TestRanks ranks(2);
  ranks.Wait(0, 5).set_is_done(true);
  ranks.Reach(1, 4);
  EXPECT_FALSE(FindByRecords(ranks.evidence));
}

TEST(Collectives, TheMinorityIsNamedForAnotherCallSizeOrType) {
  for (const auto& [name, inputs] : {std::pair{"broadcast", "Float[4,8]"},
                                     {"all_reduce", "Float[4,9]"},
                                     {"all_reduce", "Half[4,8]"}}) {
    TestRanks ranks(3);
    ranks.Wait(0, 5);
    v1::Collective& odd = ranks.Wait(1, 5);
    odd.set_name(name);
    odd.set_inputs(inputs);
    ranks.Wait(2, 5);
    EXPECT_EQ(FindingOf(ranks).sentence,
              std::string("rank 1 disagrees with the rest about collective #5: ranks 0,2 called "
                          "all_reduce on Float[4,8] (train.py:88); rank 1 called ") +
                  name + " on " + inputs + " (train.py:88)");
    EXPECT_TRUE(FindingOf(ranks).is_proof);
  }
}

TEST(Collectives, TwoThatDisagreeAreProofButGiveNoName) {
  TestRanks ranks(2);
  ranks.Wait(0, 5);
  ranks.Wait(1, 5).set_name("barrier");
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(0, 1));
  EXPECT_TRUE(FindingOf(ranks).is_proof);
}

TEST(Collectives, ShapesMayDifferWhereTheCollectiveAllowsIt) {
  for (const auto& [name, inputs] :
       {std::pair{"all_reduce", "Float[32]"}, {"all_to_all", "Float[7]"}}) {
    TestRanks ranks(2);
    ranks.Wait(0, 5).set_name(name);
    v1::Collective& other = ranks.Wait(1, 5);
    other.set_name(name);
    other.set_inputs(inputs);
    EXPECT_THAT(FindingOf(ranks).sentence, HasSubstr("suspect the network or a GPU"));
    EXPECT_THAT(FindingOf(ranks).suspects, IsEmpty());
    EXPECT_FALSE(FindingOf(ranks).is_proof);
  }
}

TEST(Collectives, ARankThatHasExitedIsProofOnlyIfNobodyElseIsMissing) {
  TestRanks ranks(3);
  ranks.evidence.finished = {1};
  ranks.Wait(0, 5);
  TestRanks with_a_late_one = ranks;
  ranks.Wait(2, 5);
  EXPECT_THAT(FindingOf(ranks).sentence, HasSubstr("rank 1 has exited with code 0"));
  EXPECT_TRUE(FindingOf(ranks).is_proof);
  with_a_late_one.Reach(2, 4);
  EXPECT_THAT(FindingOf(with_a_late_one).suspects, ElementsAre(2));
  EXPECT_FALSE(FindingOf(with_a_late_one).is_proof);
}

TEST(Collectives, AWaitThatLeavesNoRecordIsFollowedByTheStacks) {
  TestRanks ranks(3);
  ranks.Wait(0, 5, "pair", {0, 1});
  ranks.Wait(1, 4, "pair", {0, 1}).set_is_done(true);  // Now in Gloo's recv.
  ranks.Put(2, "load", 40);
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(2));
}

TEST(Collectives, ABystanderIsNotBlamedForARankThatIsStuckInBackward) {
  TestRanks ranks(3);
  ranks.Wait(0, 5, "pair", {0, 1});
  ranks.Reach(1, 4, "pair", {0, 1});
  ranks.Put(1, "backward", 1).mutable_frames(0)->set_file("/site-packages/torch/autograd/graph.py");
  ranks.Put(2, "serve", 40);
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(1));
}

TEST(Collectives, ARankThatMayWaitForItsGpuIsNotBlamedForWantOfARecord) {
  TestRanks ranks(2);
  ranks.Wait(0, 5);
  v1::RankStack& stack = ranks.Put(1, "step", 9);
  stack.set_state(v1::RankStack::RUNNING);
  stack.set_uses_gpu(true);
  EXPECT_THAT(FindingOf(ranks).suspects, IsEmpty());
}

TEST(Collectives, SiblingGroupsMayShareAName) {
  TestRanks ranks(4);
  for (const Rank rank : {0, 1}) ranks.Reach(rank, 9, "split", {0, 1});
  ranks.Wait(2, 5, "split", {2, 3});
  ranks.Reach(3, 4, "split", {2, 3});
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(3));
}

TEST(Collectives, ARankThatListsNoMembersIsStillOfItsGroup) {
  TestRanks ranks(4);
  ranks.Wait(1, 5, "trio", {1, 2, 3});
  ranks.Wait(2, 5, "trio", {1, 2, 3});
  ranks.evidence.records.back().mutable_groups(0)->clear_ranks();
  ranks.Reach(3, 4, "trio", {1, 2, 3});
  EXPECT_THAT(FindingOf(ranks).sentence, testing::StartsWith("ranks 1-2 wait in all_reduce #5"));
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(3));
}

TEST(Collectives, AVictimOfAWaitThatLeftNoRecordIsNotNamed) {
  TestRanks ranks(3);
  ranks.Wait(0, 5, "pair", {0, 1});
  ranks.Reach(1, 4, "pair", {0, 1});
  ranks.evidence.victims = {1};
  ranks.Put(2, "load", 40);
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(2));
}

TEST(Collectives, ARankThatLeftOnlyGloosDumpIsNotAbsentFromNccl) {
  TestRanks ranks(2);
  ranks.Wait(0, 5, "0/nccl");
  ranks.Reach(1, 9);
  ranks.evidence.records.back().set_lacks_nccl(true);
  ranks.evidence.victims = {1};
  EXPECT_THAT(FindingOf(ranks).suspects, IsEmpty());
}

TEST(Collectives, ACallThatAGraphMayHaveCapturedProvesNothing) {
  TestRanks ranks(2);
  ranks.evidence.finished = {1};
  ranks.Wait(0, 5, "0/nccl").set_name("allreduce_coalesced");
  EXPECT_TRUE(FindingOf(ranks).is_proof);
  ranks.evidence.stacks.clear();
  ranks.Put(0, "plot", 40);
  EXPECT_FALSE(FindingOf(ranks).is_proof);
}

TEST(Collectives, TheRankThatCallsTwoGroupsInAnotherOrderIsNamed) {
  TestRanks ranks(3);
  for (const Rank rank : {0, 1, 2}) {
    ranks.Wait(rank, 5, "dp/nccl").set_turn(rank == 1 ? 21 : 20);
    ranks.Wait(rank, 8, "tp/nccl").set_turn(rank == 1 ? 20 : 21);
  }
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(1));
  EXPECT_THAT(FindingOf(ranks).sentence, HasSubstr("in another order than ranks 0,2"));
}

TEST(Collectives, AReceiveWaitsForItsPeer) {
  TestRanks ranks(8);
  v1::Collective& call = ranks.Wait(6, 3, "stages", {2, 6});
  call.set_name("recv 1<-0");
  call.set_is_p2p(true);
  ranks.Reach(2, 0, "stages", {2, 6});
  EXPECT_THAT(FindingOf(ranks).suspects, ElementsAre(2));
}

TEST(Collectives, InACircleOnlyTheSmallestGroupsMajorityNamesARank) {
  for (const std::vector<Rank>& small : {std::vector<Rank>{0, 1}, {0, 1, 2}}) {
    // Rank 0 has skipped the small group's call.
    TestRanks ranks(4);
    for (Rank rank = 0; rank < 4; ++rank) {
      const bool is_held = rank != 0 && rank < small.size();
      is_held ? ranks.Wait(rank, 9, "small", small) : ranks.Wait(rank, 5);
    }
    EXPECT_EQ(FindingOf(ranks).suspects, small.size() == 2 ? small : std::vector<Rank>{0});
    EXPECT_TRUE(FindingOf(ranks).is_proof);
  }
}

TEST(Collectives, WaitingChainsAcrossTheGroupsOfAMeshToOneRank) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto between = [&](Rank low, Rank high) {
      return low + static_cast<Rank>(random() % (high - low + 1));
    };
    const Rank width = between(2, 5);
    const Rank height = between(2, 5);
    const Rank culprit = between(0, (width * height) - 1);
    const auto line = [](Rank first, Rank stride, Rank count) {
      std::vector<Rank> members(count);
      for (Rank i = 0; i < count; ++i) members[i] = first + (i * stride);
      return members;
    };
    // Each step reduces along the rows, then along the columns.
    TestRanks ranks(width * height);
    for (Rank rank = 0; rank < width * height; ++rank) {
      const std::string row = "row" + std::to_string(rank / width);
      const std::string column = "column" + std::to_string(rank % width);
      if (rank == culprit) {
        ranks.Put(rank, "load", 40);
        ranks.Reach(rank, 6, row, line(rank - (rank % width), 1, width));
      } else if (rank / width == culprit / width) {
        ranks.Wait(rank, 7, row, line(rank - (rank % width), 1, width));
      } else {
        ranks.Wait(rank, 7, column, line(rank % width, width, height));
      }
    }
    std::ranges::shuffle(ranks.evidence.records, random);
    ASSERT_THAT(FindingOf(ranks).suspects, ElementsAre(culprit)) << FindingOf(ranks).sentence;
    EXPECT_LT(FindingOf(ranks).sentence.size(), 500);
  }
}

TEST(WatchdogWords, TheLowestNumberIsTheRankThatNeverArrived) {
  Evidence evidence{.world_size = 3, .victims = {0, 1, 2}};
  for (Rank rank = 0; rank < 3; ++rank) {
    v1::RankEnded end;
    end.set_rank(rank);
    if (rank == 1) {
      end.add_watchdog_lines(
          "[PG ID 0 PG GUID 0(default_pg) Rank 1] Received a dump signal due to a collective "
          "timeout from  rank 0 and we will try our best to dump the debug info. Last enqueued "
          "NCCL work: 20584, last completed NCCL work: 20584.This is most likely caused by");
    } else {
      end.add_watchdog_lines(
          "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=20585, "
          "OpType=ALLREDUCE, NumelIn=1259621, NumelOut=1259621, Timeout(ms)=600000) ran for");
      end.add_watchdog_lines(
          "[PG ID 0 PG GUID 0(default_pg) Rank 0]  failure detected by watchdog at work sequence "
          "id: 20585 PG status: last enqueued work: 20589, last completed work: 20584");
    }
    EXPECT_EQ(WatchdogGaveUp(end), rank != 1);
    evidence.records.push_back(RecordFromWatchdog(end).value());
  }
  EXPECT_EQ(FindByRecords(evidence).value().sentence,
            "ranks 0,2 wait in allreduce #20585; rank 1 never called it, and has ended");
}

TEST(WatchdogWords, ALineThatIsCutAnywhereIsHarmless) {
  const std::string line =
      "WorkNCCL(SeqNum=1, OpType=X, NumelIn=1) (default_pg) Last enqueued NCCL work: 1, last "
      "completed NCCL work: -1.";
  for (std::size_t size = 0; size <= line.size(); ++size) {
    v1::RankEnded end;
    end.add_watchdog_lines(line.substr(0, size));
    const auto record = RecordFromWatchdog(end);
    EXPECT_LE(record ? record->groups(0).last_called() : 0, 1);
    if (size == line.size()) {
      EXPECT_EQ(record.value().groups(0).calls(0).name(), "x");
    }
  }
}

}  // namespace
}  // namespace dslaunch
