// Which nodes a job runs on: spares, health checks, and nodes that come and go.

#include "launcher/model/job/test_job.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(JobTest, ASpareTakesTheLostSeatOnceItsLeaseIsOut) {
  policy.outlives_nodes = true;
  Begin(4);
  EXPECT_EQ(Seats(), "abc");
  Lose(0, 20s);
  Drain();
  Wait(20s - 1ms);
  EXPECT_EQ(attempt, 1);
  Wait(1ms);
  EXPECT_EQ(Seats(), "dbc");
  Lose(1);
  Drain();
  EXPECT_THAT(Report().cause().message(), HasSubstr("it needs 3 nodes, and has 2"));
}

TEST_F(JobTest, ANodeThatFailsTwiceInARowIsReplaced) {
  policy.outlives_nodes = true;
  policy.max_restarts = 5;
  Begin(4);
  for (const char* seats : {"abc", "adc"}) {
    Exit(1, 5);
    Drain();
    Wait(1s);
    EXPECT_EQ(Seats(), seats);
  }
}

TEST_F(JobTest, ANodeWithAFaultyGpuIsNamedAndReplacedAtOnce) {
  policy.outlives_nodes = true;
  policy.max_restarts = 1;
  Begin(4);
  Exit(0, 1, {kLostPeer});
  Exit(1, 7, {"CUDA error: uncorrectable ECC error encountered"});
  Drain();
  EXPECT_EQ(Seats(), "adc");
  const v1::AttemptReport first = Report().history(0);
  EXPECT_EQ(first.exit_code(), 7);
  EXPECT_EQ(first.cause().kind(), v1::Cause::EXIT);
  EXPECT_EQ(first.cause().host(), "b");
  EXPECT_FALSE(first.cause().has_rank());

  // It is no free restart, or a job with no good node would never end.
  Exit(1, 7, {"CUDA error: uncorrectable ECC error encountered"});
  Drain();
  EXPECT_EQ(Report().status(), v1::Report::FAILED);
}

TEST_F(JobTest, AnElasticJobStartsAtLastCallThenGrowsAndShrinksForFree) {
  policy.min_nodes = 2;
  policy.outlives_nodes = policy.is_open = true;
  Begin(2);
  EXPECT_EQ(attempt, 0);
  Wait(30s);
  EXPECT_EQ(Seats(), "ab");
  Join(2);
  Exit(0, 1, {kLostPeer});  // Its peer merely got our signal first.
  Drain();
  EXPECT_EQ(Seats(), "abc");
  Join(3);
  EXPECT_THAT(signals, ElementsAre());
  Lose(3);
  Lose(1);
  Drain();
  EXPECT_EQ(Seats(), "ac");
}

TEST_F(JobTest, ALostNodeIsTriedAfterItsLeaseAtGrowingPausesAndReturnsAsASpare) {
  policy.outlives_nodes = nodes_return = true;
  Begin(4);
  Lose(0, 20s);
  Drain();
  EXPECT_EQ(AwaitRetry(), 20s);
  for (const Duration pause : {2s, 4s, 8s, 16s, 32s, 60s, 60s}) {
    Lose(0);
    EXPECT_EQ(AwaitRetry(), pause);
  }
  EXPECT_EQ(Report().absent_nodes(0).state(), v1::AbsentNode::RETRYING);
  Join(0);
  EXPECT_EQ(attempt, 2);
  EXPECT_EQ(Seats(), "dbc");
  EXPECT_THAT(Report().spares(), ElementsAre("a"));
  EXPECT_EQ(Report().absent_nodes_size(), 0);
}

TEST_F(JobTest, AJobWithARestartLeftWaitsForItsNodeUntilTheStartTimeout) {
  policy.max_restarts = 2;
  nodes_return = true;
  Begin(3);
  Lose(1);
  Drain();
  for (const Duration pause : {1s, 2s, 4s, 5s, 5s}) {
    EXPECT_EQ(AwaitRetry(), pause);
    Lose(1);
  }
  AwaitRetry();
  Join(1);
  EXPECT_EQ(attempt, 2);
  EXPECT_EQ(Seats(), "abc");

  Lose(1, 30s);
  Drain();
  Wait(150s - 1ms);
  EXPECT_EQ(Report().status(), v1::Report::RUNNING);
  Wait(1ms);
  EXPECT_EQ(Report().cause().kind(), v1::Cause::NODE_LOST);
  EXPECT_EQ(Report().absent_nodes(0).state(), v1::AbsentNode::LOST);
}

TEST_F(JobTest, AJobThatCannotUseTheNodeAgainNeitherTriesNorWaits) {
  policy.max_restarts = 1;
  nodes_return = true;
  Begin(3);
  Exit(0, 5);
  Drain();
  Lose(1);
  Wait(20s);
  Drain();
  EXPECT_EQ(Report().exit_code(), 125);
  EXPECT_EQ(retried, "");
}

TEST_F(JobTest, AnElasticJobGrowsAgainUntilTheNodeIsLostTooOften) {
  policy.min_nodes = 2;
  policy.outlives_nodes = nodes_return = true;
  Begin(3);
  // The hour makes up for the first two losses.
  for (const Duration stay : {1min, 60min, 1min, 1min}) {
    Lose(1);
    Drain();
    EXPECT_EQ(Seats(), "ac");
    AwaitRetry();
    Join(1);
    Drain();
    EXPECT_EQ(Seats(), "acb");
    Wait(stay);
  }
  Lose(1);
  Drain();
  AwaitRetry();
  EXPECT_EQ(retried, "");
  EXPECT_EQ(Report().absent_nodes(0).state(), v1::AbsentNode::SET_ASIDE);
  EXPECT_EQ(Report().absent_nodes(0).reason(), "set aside after being lost 3 times: silent");
}

TEST_F(JobTest, ANodeThatFailsItsCheckIsReplacedThenCheckedOnceMoreAndSetAside) {
  policy.outlives_nodes = true;
  health[1].set_failure("fan");
  Begin(4);
  EXPECT_EQ(Seats(), "acd");
  EXPECT_EQ(Report().absent_nodes(0).state(), v1::AbsentNode::UNFIT);
  Wait(30s - 1ms);
  EXPECT_EQ(checked, "");
  Wait(1ms);
  Wait(1h);
  EXPECT_EQ(checked, "b");
  EXPECT_EQ(Report().absent_nodes(0).state(), v1::AbsentNode::SET_ASIDE);
  EXPECT_THAT(Report().absent_nodes(0).reason(), HasSubstr("two failed health checks: fan"));
}

TEST_F(JobTest, ARestartChecksItsSeatsAndTheSpareThatStepsIn) {
  policy.outlives_nodes = true;
  policy.max_restarts = 1;
  silent = {4};
  Begin(5);
  health[2].set_failure("fan");
  Exit(0, 5);
  Drain();
  EXPECT_EQ(Seats(), "abd");
  EXPECT_EQ(checked, "abcd");
  health[2].Clear();
  Wait(30s);
  EXPECT_THAT(Report().spares(), ElementsAre("c", "e"));
}

TEST_F(JobTest, NoRankStartsBeforeItsNodeHasAnswered) {
  policy.max_restarts = 1;
  silent = {2};
  Begin(3);
  Exit(0, 5);
  Drain();
  v1::FromAgent answer;
  answer.mutable_health();
  Say(2, answer);  // To another question.
  EXPECT_EQ(attempt, 1);
  answer.set_question(1);
  Say(2, answer);
  EXPECT_EQ(attempt, 2);
}

TEST_F(JobTest, WithoutASpareTheJobWaitsForTheSecondCheck) {
  for (const bool recovers : {false, true}) {
    health[0].set_failure("fan");
    Begin(3);
    if (recovers) health[0].Clear();
    Wait(5s);
    EXPECT_EQ(Report().attempts(), recovers ? 1 : 0);
    EXPECT_EQ(Report().exit_code(), recovers ? 0 : 125);
  }
}

TEST_F(JobTest, ADoubtGivesTheSeatToASpareAndWithoutOneChangesNothing) {
  policy.outlives_nodes = true;
  health[0].set_doubt("full");
  Begin(3);
  EXPECT_EQ(Seats(), "abc");
  policy.max_restarts = 1;
  Begin(4);
  EXPECT_EQ(Seats(), "bcd");
  health[0].Clear();
  Begin(4);
  health[1].set_doubt("full");
  Exit(0, 5);
  Drain();
  EXPECT_EQ(Seats(), "adc");
  EXPECT_THAT(Report().spares(), ElementsAre("b"));
}

TEST_F(JobTest, ADoubtThatTheSparesShareMovesNoRank) {
  policy.outlives_nodes = true;
  policy.max_restarts = 1;
  Begin(5);
  for (NodeId node = 0; node < 5; ++node) health[node].set_doubt("full");
  Exit(0, 5);
  Drain();
  EXPECT_EQ(attempt, 2);
  EXPECT_EQ(Seats(), "abc");
}

TEST_F(JobTest, ASpareThatIsLostBeforeItAnswersHoldsUpNoRestart) {
  policy.outlives_nodes = true;
  policy.max_restarts = 1;
  silent = {3};
  Begin(4);
  health[0].set_doubt("full");
  Exit(0, 5);
  Drain();
  EXPECT_EQ(attempt, 1);
  Lose(3);
  EXPECT_EQ(attempt, 2);
  EXPECT_EQ(Seats(), "abc");
}

TEST_F(JobTest, ANodeThatComesBackWithFewerGpusStaysOutUntilItHasThemAll) {
  policy.outlives_nodes = nodes_return = true;
  gpu_count = 8;
  Begin(4);
  Lose(3);
  for (const std::uint32_t count : {7U, 0U}) {
    AwaitRetry();
    gpu_count = count;
    Join(3);
    ASSERT_EQ(Report().absent_nodes_size(), 1);
    EXPECT_THAT(Report().absent_nodes(0).reason(),
                HasSubstr(std::to_string(count) + " GPUs, and had 8"));
  }
  AwaitRetry();
  gpu_count = 8;
  Join(3);
  EXPECT_THAT(Report().spares(), ElementsAre("d"));
}

TEST_F(JobTest, AJoinedNodeThatComesBackWithFewerGpusIsRefusedThoughItsIdIsNew) {
  policy.outlives_nodes = policy.is_open = true;
  gpu_count = 8;
  Begin(4);
  Lose(3);
  host_of[4] = host_of[6] = "d";
  gpu_count = 7;
  Join(4);
  EXPECT_THAT(Report().spares(), ElementsAre());
  ASSERT_EQ(Report().absent_nodes_size(), 2);
  EXPECT_THAT(Report().absent_nodes(1).reason(), HasSubstr("7 GPUs, and had 8"));
  Join(5);
  gpu_count = 8;
  Join(6);
  EXPECT_THAT(Report().spares(), ElementsAre("f", "d"));
}

TEST_F(JobTest, ASearchIsAbandonedAsSoonAsOneOfItsNodesIsLost) {
  policy.outlives_nodes = policy.is_open = true;
  finds_rendezvous = false;
  Begin(3);
  EXPECT_TRUE(job->AwaitsSearch(search));
  Lose(0);
  EXPECT_FALSE(job->AwaitsSearch(search));
}

/// Two or three nodes, of which a and b run.
class ElasticJobTest : public JobTest {
 protected:
  void SetUp() override {
    policy.min_nodes = 2;
    policy.max_restarts = 5;
    policy.outlives_nodes = policy.is_open = true;
    Begin(2);
    Wait(30s);
  }

  void Grow(NodeId node) {
    Join(node);
    Drain();
  }
};

TEST_F(ElasticJobTest, DoesNotGrowIfANodeWouldNotStartAgain) {
  refusals[1] = "run.sh has changed";
  Join(2);
  Wait(1min);
  EXPECT_THAT(signals, ElementsAre());
  EXPECT_THAT(Report().spares(), ElementsAre("c"));
  EXPECT_EQ(checked, "ab");
}

TEST_F(ElasticJobTest, GrowsOnlyOnceADebuggerSessionHasEnded) {
  Debug(event::Event::ATTENDED);
  Join(2);
  Wait(1min);
  EXPECT_THAT(signals, ElementsAre());
  Debug(event::Event::NO_SESSION);
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
  Drain();
  EXPECT_EQ(Seats(), "abc");
}

TEST_F(ElasticJobTest, LeavesOutANodeWhoseGpuFailsTwiceUnlessItIsNeeded) {
  Grow(2);
  for (const char* seats : {"abc", "ac"}) {
    Exit(1, 7, {"CUDA error: uncorrectable ECC error encountered"});
    Drain();
    Wait(1s);
    EXPECT_EQ(Seats(), seats);
  }
  Lose(2);
  Drain();
  EXPECT_EQ(Seats(), "ab");
}

TEST_F(ElasticJobTest, KeepsANodeWhoseRankMerelyFailsTwice) {
  Grow(2);
  for (int failure = 0; failure < 3; ++failure) {
    Exit(1, 7);
    Drain();
    Wait(1s);
  }
  EXPECT_EQ(attempt, 5);
  EXPECT_EQ(Seats(), "abc");
}

TEST_F(ElasticJobTest, ANodeThatHasJoinedAgainIsNotAbsent) {
  host_of = {{1, "a"}, {2, "a"}};
  Begin(2);
  Wait(30s);
  Lose(0);
  Drain();
  EXPECT_EQ(Report().absent_nodes_size(), 1) << "its neighbour on that host is another node";
  Join(2);
  EXPECT_EQ(Report().absent_nodes_size(), 0);
  Lose(2);
  EXPECT_EQ(Report().absent_nodes_size(), 1);
}

TEST_F(JobTest, EveryBadNodeIsListedOnce) {
  job.emplace(policy, std::vector<std::string>{"a", "b", "c"});
  Lose(0);
  Join(1);
  EXPECT_EQ(Report().status(), v1::Report::RUNNING);
  Lose(2);
  EXPECT_EQ(Report().cause().message(), "2 of 3 nodes cannot start\na, c: silent");
}

}  // namespace
}  // namespace dslaunch
