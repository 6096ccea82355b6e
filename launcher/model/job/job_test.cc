// How an attempt ends, and whether another follows.

#include "launcher/model/job/test_job.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kTimedOut = "Watchdog caught collective operation timeout";

TEST_F(JobTest, APlainFailureStopsTheRestAtOnceAndKillsAtTheTimeout) {
  Begin(3);
  Exit(1, 7);
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
  Wait(30s - 1ms);
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
  Wait(1ms);
  EXPECT_THAT(signals, ElementsAre(SIGTERM, SIGKILL));
  Drain();
  EXPECT_EQ(Report().exit_code(), 7);
}

TEST_F(JobTest, ACasualtyWaitsForTheCulprit) {
  Begin(3);
  Exit(0, 1, {kLostPeer});
  Wait(kCulpritWait - 1ms);
  EXPECT_THAT(signals, ElementsAre());
  Exit(2, 9);
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
  Drain();
  EXPECT_EQ(Report().cause().rank(), 2);
  EXPECT_EQ(Report().exit_code(), 9);
}

TEST_F(JobTest, ACulpritThatIsSlowToExitIsKnownByItsTraceback) {
  Begin(3);
  Exit(0, 1, {kLostPeer});
  Wait(kCulpritWait);
  ShowSleepers({1, 2});
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
  Exit(2, 143, {"Traceback (most recent call last):", "  File", "KeyError: 1"}, /*stopped=*/true);
  Drain();
  EXPECT_EQ(Report().cause().rank(), 2);
  EXPECT_EQ(Report().exit_code(), 1);
}

TEST_F(JobTest, ALostNodeExplainsTheCasualtiesBeforeIt) {
  Begin(3);
  Exit(0, 1, {kLostPeer});
  Wait(kCulpritWait);
  Lose(1);
  Drain();
  EXPECT_EQ(Report().cause().kind(), v1::Cause::NODE_LOST);
  EXPECT_EQ(Report().cause().host(), "b");
}

TEST_F(JobTest, ARankThatLeftEarlyIsMentionedToItsCasualties) {
  Begin(3);
  Exit(1, 0);
  Exit(0, 1, {kLostPeer});
  Drain();
  EXPECT_THAT(Report().cause().message(), HasSubstr("rank 1 exited with code 0 too early"));
  EXPECT_EQ(Report().cause().rank(), 1);
}

TEST_F(JobTest, TheRankThatOutlivesThoseWhoTimedOutIsNamedWithItsStack) {
  Begin(3);
  Exit(0, 134, {kTimedOut});
  Exit(2, 134, {kTimedOut});
  Wait(kCulpritWait);
  EXPECT_THAT(signals, ElementsAre());
  ShowSleepers({1});
  Drain();
  EXPECT_EQ(Report().cause().rank(), 1);
  EXPECT_EQ(Report().cause().kind(), v1::Cause::HANG);
  EXPECT_EQ(Report().exit_code(), 134);
}

TEST_F(JobTest, AVictimIsNeverNamedForWantOfACulprit) {
  Begin(3);
  Exit(0, 134, {kTimedOut});
  Wait(kCulpritWait);
  ShowSleepers({1, 2});
  Drain();
  EXPECT_FALSE(Report().cause().has_rank());
  EXPECT_THAT(Report().cause().candidates(), ElementsAre(1, 2));
}

TEST_F(JobTest, ARankThatIsOnlyLateHasBrokenNoConnection) {
  Begin(3);
  Exit(0, 1, {kLostPeer});
  Exit(2, 1, {kLostPeer});
  Wait(kCulpritWait);
  ShowSleepers({1});
  Drain();
  EXPECT_FALSE(Report().cause().has_rank());
  EXPECT_THAT(Report().cause().message(), HasSubstr("suspect the network"));
}

TEST_F(JobTest, OnceStepsAreReportedPrintingDoesNotPutOffTheHangTimeout) {
  policy.hang_timeout = 60s;
  Begin(3);
  v1::FromAgent step;
  (*step.mutable_activity()->mutable_progress())[0].set_step(1);
  Say(0, step);
  Wait(59s);
  Print(1);
  Wait(1s);
  ShowSleepers({}, v1::Survey::LAST_STACKS);
  Drain();
  EXPECT_THAT(Report().cause().message(), HasSubstr("no rank has made a step for 1"));
}

TEST_F(JobTest, StartUpAndTheFirstStepHaveLimitsOfTheirOwn) {
  policy.hang_timeout = 10s;
  policy.start_up_timeout = 100s;
  policy.first_step_timeout = 200s;
  for (const bool meets : {false, true}) {
    Begin(3);
    Wait(99s);
    v1::FromAgent message;
    message.mutable_activity()->set_has_new_collectives(meets);
    Say(0, message);
    Wait(meets ? 199s : 0s);
    ShowSleepers({}, v1::Survey::LAST_STACKS);
    EXPECT_THAT(signals, ElementsAre());
    Wait(1s);
    ShowSleepers({}, v1::Survey::LAST_STACKS);
    Drain();
    EXPECT_THAT(Report().cause().message(), HasSubstr(meets ? "-first-step)" : "-startup)"));
  }
}

TEST_F(JobTest, ASignalThatReachedARankFirstIsStillACancellation) {
  Begin(3);
  v1::FromAgent message;
  message.mutable_rank_ended()->set_signal(SIGTERM);
  Say(0, message);
  Tell(event::StopSignal(SIGTERM));
  Drain();
  EXPECT_EQ(Report().status(), v1::Report::CANCELLED);
}

TEST_F(JobTest, ADoubledSigtermDoesNotCutTheGraceShort) {
  Begin(3);
  Tell(event::StopSignal(SIGTERM));
  Tell(event::StopSignal(SIGTERM));
  Wait(kSameRequest);
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
  Tell(event::StopSignal(SIGTERM));
  EXPECT_THAT(signals, ElementsAre(SIGTERM, SIGKILL));
}

TEST_F(JobTest, OnlyASecondCtrlCSkipsTheWaitAfterAFailure) {
  Begin(3);
  Exit(0, 3);
  Wait(5s);
  Tell(event::StopSignal(SIGINT));
  Tell(event::StopSignal(SIGINT));  // As `timeout` doubles it.
  Wait(200ms);
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
  Tell(event::StopSignal(SIGINT));
  EXPECT_THAT(signals, ElementsAre(SIGTERM, SIGKILL));
}

TEST_F(JobTest, ATimeoutThatCutsNothingShortIsNoFailure) {
  policy.timeout = 60s;
  Begin(3);
  Wait(60s);
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
  SucceedAll();  // The news was on its way.
  Drain();
  EXPECT_EQ(Report().status(), v1::Report::SUCCEEDED);
  EXPECT_FALSE(Report().history(0).has_cause());
}

TEST_F(JobTest, TimeAtADebuggerCountsTowardsNoTimeout) {
  policy.timeout = 60s;
  policy.hang_timeout = 50s;
  Begin(3);
  Wait(40s);
  Debug(event::Event::ATTENDED);
  EXPECT_EQ(job->NextDeadline(), std::nullopt);
  Wait(1h);
  Debug(event::Event::NO_SESSION);
  Wait(19s);
  EXPECT_THAT(signals, ElementsAre());
  Wait(1s);
  Drain();
  EXPECT_EQ(Report().cause().kind(), v1::Cause::TIMEOUT);
}

TEST_F(JobTest, ADebuggerThatNobodyAttendsIsNoHangButUsesUpTheTimeout) {
  policy.timeout = 1h;
  policy.hang_timeout = 50s;
  Begin(3);
  Debug(event::Event::UNATTENDED);
  EXPECT_EQ(job->NextDeadline(), Clock::time_point(1h));
  Wait(59min);
  EXPECT_THAT(signals, ElementsAre());
  Wait(1min);
  Drain();
  EXPECT_EQ(Report().cause().kind(), v1::Cause::TIMEOUT);
}

TEST_F(JobTest, ADebuggerHoldsUpNeitherAStopNorTheNextAttemptsTimeout) {
  policy.timeout = 60s;
  policy.max_restarts = 1;
  Begin(3);
  Debug(event::Event::ATTENDED);
  Exit(1, 7);
  EXPECT_EQ(job->NextDeadline(), now + policy.shutdown_timeout);
  Drain();
  Wait(30s);
  ASSERT_EQ(attempt, 2);
  Wait(30s);
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
}

TEST_F(JobTest, RanksThatGiveUpOnOneInTheDebuggerAreNotRestarted) {
  policy.max_restarts = 1;
  Begin(3);
  Debug(event::Event::UNATTENDED);
  Exit(0, 134, {kTimedOut});
  Debug(event::Event::NO_SESSION);
  Drain();
  EXPECT_EQ(attempt, 1);
  EXPECT_THAT(Report().cause().message(), HasSubstr("while a rank was in the debugger"));
}

TEST_F(JobTest, AStopSignalAfterSuchATimeoutStillCounts) {
  policy.timeout = 60s;
  Begin(3);
  SucceedAll();
  Wait(60s);
  Tell(event::StopSignal(SIGTERM));
  Drain();
  EXPECT_EQ(Report().exit_code(), 143);
}

TEST_F(JobTest, BackgroundWorkIsNoHangAndItsOutputBuysNoTime) {
  policy.hang_timeout = 60s;
  policy.max_restarts = 1;
  Begin(3);
  SucceedAll();
  Wait(10min - 1ms);
  Print(1);
  EXPECT_THAT(signals, ElementsAre());
  Wait(1ms);
  EXPECT_THAT(signals, ElementsAre(SIGTERM));
  CutWorkShort(1);
  Drain();
  EXPECT_EQ(Report().exit_code(), 124);
  EXPECT_EQ(Report().attempts(), 1);
  EXPECT_THAT(Report().cause().message(), HasSubstr("on b was ended unfinished: rsync (pid 7)"));
}

TEST_F(JobTest, ANodeThatIsLostAfterSuccessFailsTheJobOnlyIfItHadWork) {
  v1::FromAgent message;
  message.mutable_remark()->set_work_awaited("rsync (pid 7)");
  for (const auto& [lost, exit_code] : {std::pair{0U, 0}, {1U, 125}}) {
    Begin(3);
    SucceedAll();
    Say(1, message);
    Lose(lost);
    Drain();
    EXPECT_EQ(Report().exit_code(), exit_code);
  }
}

TEST_F(JobTest, SilenceEarnsOneHintAndNoKill) {
  policy.max_restarts = 1;
  Begin(3);
  Wait(1h);
  Exit(0, 5);
  Drain();
  for (int hour = 0; hour < 3; ++hour) Wait(1h);
  EXPECT_EQ(hints, 1);
  EXPECT_THAT(signals, ElementsAre());
}

TEST_F(JobTest, AHangIsTimedFromTheLastActivityAndNamesTheOddRank) {
  policy.hang_timeout = 60s;
  Begin(3);
  Wait(59s);
  Print(0);
  Wait(60s - 1ms);
  EXPECT_EQ(job->NextDeadline(), now + 1ms);
  Wait(1ms);
  EXPECT_THAT(signals, ElementsAre());
  TestRanks ranks(3);
  ranks.Wait(0, 5);
  ranks.Wait(1, 5);
  ranks.Put(2, "load", 40);
  Show(ranks, v1::Survey::LAST_STACKS);
  Drain();
  EXPECT_EQ(Report().exit_code(), 124);
  EXPECT_EQ(Report().cause().kind(), v1::Cause::HANG);
  EXPECT_EQ(Report().cause().host(), "c");
}

TEST_F(JobTest, RestartsBackOffWhenTheyFailAtOnceAndRunOut) {
  policy.max_restarts = 3;
  Begin(3);
  for (const Duration pause : {0ms, 500ms, 1000ms}) {
    const Attempt before = attempt;
    Exit(0, 5);
    Drain();
    EXPECT_EQ(attempt, pause == 0ms ? before + 1 : before);
    Wait(pause);
    EXPECT_EQ(attempt, before + 1);
  }
  Exit(0, 6);
  Drain();
  EXPECT_EQ(Report().exit_code(), 6);
  EXPECT_THAT(Report().cause().message(), HasSubstr("3 of 3 used"));
  ASSERT_EQ(Report().history_size(), 4);
  EXPECT_DOUBLE_EQ(Report().history(2).lost_seconds(), 1.0);
}

TEST_F(JobTest, AFatalCodeIsNotRestarted) {
  policy.max_restarts = 3;
  policy.fatal_exit_codes = {42};
  Begin(3);
  Exit(0, 42);
  Drain();
  EXPECT_EQ(Report().exit_code(), 42);
  EXPECT_EQ(Report().attempts(), 1);
}

TEST_F(JobTest, AStopSignalPreventsARestartThatWasUnderWay) {
  policy.max_restarts = 3;
  Begin(3);
  Exit(0, 5);
  Tell(event::StopSignal(SIGTERM));
  Drain();
  EXPECT_EQ(Report().exit_code(), 143);
  EXPECT_EQ(Report().attempts(), 1);
}

}  // namespace
}  // namespace dslaunch
