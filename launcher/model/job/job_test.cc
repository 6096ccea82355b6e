#include "launcher/model/job/job.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <map>
#include <set>

#include "launcher/model/diagnosis/test_ranks.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kLostPeer = "gloo/transport/tcp/pair.cc: Connection closed by peer";
constexpr const char* kTimedOut = "Watchdog caught collective operation timeout";

/// Nodes a, b, c... of one rank each, which do at once what the job asks, except for exiting.
class JobTest : public testing::Test {
 protected:
  void Begin(std::uint32_t node_count) {
    std::vector<std::string> hosts(node_count);
    for (NodeId node = 0; node < node_count; ++node) hosts[node] = Host(node);
    job.emplace(policy, hosts);
    now = {};
    for (NodeId node = 0; node < node_count; ++node) Join(node);
  }

  [[nodiscard]] std::string Host(NodeId node) const {
    return host_of.contains(node) ? host_of.at(node) : std::string{static_cast<char>('a' + node)};
  }

  void Join(NodeId node) {
    v1::FromAgent message;
    message.mutable_checked()->set_gpu_count(gpu_count);
    if (gpu_count > 0) Say(node, message);
    message.mutable_ready()->set_rank_count(1);
    *message.mutable_ready()->mutable_health() = health[node];
    Say(node, message);
  }

  void Lose(NodeId node, Duration lease_left = {}) {
    Tell(event::Faults({{node,
                         {.host = Host(node),
                          .reason = "silent",
                          .exit_code = 125,
                          .is_lost = true,
                          .ranks_gone_at = now + lease_left,
                          .may_return = nodes_return}}}));
  }

  void Answer(const action::CheckNodes& check) {
    for (const NodeId node : check.nodes) {
      checked += Host(node);
      v1::FromAgent message;
      message.set_question(check.question);
      *message.mutable_health() = health[node];
      if (check.running != 0) message.mutable_health()->set_failure(refusals[node]);
      if (!silent.contains(node)) Say(node, message);
    }
  }

  /// Lets time pass until a node is tried again, and returns how long that took.
  Duration AwaitRetry() {
    const Clock::time_point before = now;
    retried.clear();
    while (retried.empty() && job->NextDeadline() && now - before < 1h) {
      now = std::max(now, *job->NextDeadline());
      Tell({});
    }
    return std::chrono::duration_cast<Duration>(now - before);
  }

  void Exit(Rank rank, int code, const std::vector<std::string>& words = {}, bool stopped = false) {
    v1::FromAgent message;
    v1::RankEnded& end = *message.mutable_rank_ended();
    end.set_rank(rank);
    end.set_exit_code(code);
    end.set_was_stopped(stopped);
    end.mutable_last_lines()->Assign(words.begin(), words.end());
    Say(members[rank].node, message);
  }

  /// Every rank that still runs ends as stopped, and every node falls idle.
  void Drain() {
    const std::vector<Member> nodes = members;
    for (const Member& member : nodes) Exit(member.first_rank, 99, {}, /*stopped=*/true);
    v1::FromAgent message;
    message.set_attempt(attempt);
    for (const Member& member : nodes) {
      message.mutable_idle();
      Tell(event::NodeSaid(member.node, member.host, message));
      message.mutable_output_end();
      Tell(event::NodeSaid(member.node, member.host, message));
    }
  }

  void SucceedAll() {
    for (const Member& member : members) Exit(member.first_rank, 0);
  }

  void CutWorkShort(NodeId node) {
    v1::FromAgent message;
    message.mutable_remark()->set_work_cut_short("rsync (pid 7)");
    Say(node, message);
  }

  void Print(NodeId node) {
    v1::FromAgent message;
    message.mutable_activity();
    Say(node, message);
  }

  void Show(const TestRanks& ranks, v1::Survey::Kind kind) {
    event::Event event;
    event.mutable_stacks_read()->set_attempt(attempt);
    event.mutable_stacks_read()->set_kind(kind);
    const std::vector<v1::RankStack>& stacks = ranks.evidence.stacks;
    event.mutable_stacks_read()->mutable_found()->mutable_stacks()->Assign(stacks.begin(),
                                                                           stacks.end());
    Tell(event);
  }

  void ShowSleepers(const std::vector<Rank>& sleepers, v1::Survey::Kind kind = v1::Survey::STACKS) {
    TestRanks ranks(3);
    for (const Rank rank : sleepers) ranks.Put(rank, "load", 40);
    Show(ranks, kind);
  }

  void Say(NodeId node, v1::FromAgent message) {
    message.set_attempt(attempt);
    Tell(event::NodeSaid(node, Host(node), message));
  }

  void Debug(event::Event::Debugging debugging) {
    event::Event event;
    event.set_debugging(debugging);
    Tell(event);
  }

  void Wait(Duration duration) {
    now += duration;
    Tell({});
  }

  void Tell(event::Event event) {
    event.set_time(event::Ticks(now));
    for (const action::Action& next : job->Apply(event)) {
      if (const auto* find = std::get_if<action::FindRendezvous>(&next)) {
        search = find->search;
        if (finds_rendezvous) Tell(event::RendezvousFound(search));
      } else if (const auto* start = std::get_if<action::StartRanks>(&next)) {
        attempt = start->attempt;
        members = start->members;
        signals.clear();
      } else if (const auto* stop = std::get_if<action::StopRanks>(&next)) {
        signals.push_back(stop->signal);
      } else if (std::holds_alternative<action::HintAtSilence>(next)) {
        ++hints;
      } else if (const auto* check = std::get_if<action::CheckNodes>(&next)) {
        Answer(*check);
      } else if (const auto* retry = std::get_if<action::RetryNode>(&next)) {
        retried += Host(retry->node);
      }
    }
  }

  [[nodiscard]] std::string Seats() const {
    std::string seats;
    for (const Member& member : members) seats += member.host;
    return seats;
  }

  [[nodiscard]] v1::Report Report() const { return job->MakeReport(); }

  JobPolicy policy{.shutdown_timeout = 30s,
                   .background_timeout = 10min,
                   .start_timeout = 120s,
                   .last_call = 30s,
                   .min_nodes = 3,
                   .max_nodes = 3};
  Clock::time_point now;
  std::optional<Job> job;
  Attempt attempt = 0;
  std::vector<Member> members;
  std::vector<int> signals;
  int hints = 0;
  bool nodes_return = false;
  bool finds_rendezvous = true;
  std::uint64_t search = 0;
  std::uint32_t gpu_count = 0;
  std::map<NodeId, std::string> host_of;
  std::map<NodeId, std::string> refusals;  ///< To start ranks again.
  std::map<NodeId, v1::Health> health;
  std::set<NodeId> silent;  ///< They do not answer a check.
  std::string checked;
  std::string retried;
};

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
