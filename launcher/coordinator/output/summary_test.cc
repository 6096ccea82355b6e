#include "launcher/coordinator/output/summary.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "launcher/coordinator/output/report_files.h"

namespace dslaunch {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;
using State = v1::RankReport;

v1::RankReport& AddRank(v1::Report& report, State::State state) {
  v1::RankReport& rank = *report.add_ranks();
  rank.set_rank(report.world_size());
  rank.set_state(state);
  report.set_world_size(report.world_size() + 1);
  return rank;
}

v1::Report Crash() {
  v1::Report report;
  report.set_status(v1::Report::FAILED);
  AddRank(report, State::STOPPED);
  AddRank(report, State::FAILED).set_signal(SIGSEGV);
  AddRank(report, State::FAILED).set_exit_code(1);
  AddRank(report, State::STOPPED);
  AddRank(report, State::LOST);
  v1::Cause& cause = *report.mutable_cause();
  cause.set_kind(v1::Cause::SIGNAL);
  cause.set_rank(1);
  cause.set_message("rank 1 on gpu-b (pid 812) was killed by SIGSEGV");
  return report;
}

TEST(Summary, SaysThatAllRanksSucceeded) {
  v1::Report report;
  report.set_status(v1::Report::SUCCEEDED);
  report.set_world_size(8);
  report.set_seconds(4.25);
  EXPECT_EQ(FormatSummary(report), "all 8 ranks exited successfully in 4.2 s");
}

TEST(Summary, PutsTheCauseAboveItsEffects) {
  v1::Report report = Crash();
  report.mutable_cause()->add_last_lines("1%\r\x1b[32m2%\r");
  report.mutable_cause()->add_last_lines("");
  report.mutable_cause()->add_last_lines("bad \xff");
  report.set_attempts(3);
  report.set_log_dir("logs/x");
  EXPECT_EQ(FormatSummary(report),
            "job failed: rank 1 on gpu-b (pid 812) was killed by SIGSEGV\n"
            "  last lines of rank 1:\n"
            "    | 2%\n"
            "    |\n"
            "    | bad \uFFFD\n"
            "  failed:   1 other rank (2) with exit code 1\n"
            "  lost:     1 other rank (4)\n"
            "  stopped:  2 other ranks (0,3)\n"
            "  attempts: 3\n"
            "  logs:     logs/x");
}

TEST(Summary, ShowsATracebackOnce) {
  v1::Report report = Crash();
  report.mutable_cause()->set_traceback("Traceback:\n  in wrapper\n  in main\nValueError: x\n");
  EXPECT_THAT(FormatSummary(report), HasSubstr("  traceback:\n    | Traceback:\n"));
  for (const std::string line : {"Traceback:", "  in main", "ValueError: x"}) {
    report.mutable_cause()->add_last_lines("[rank1]: " + line);
  }
  EXPECT_THAT(FormatSummary(report), Not(HasSubstr("traceback:")));
}

TEST(Summary, StaysShortForAHugeJob) {
  v1::Report report = Crash();
  for (int i = 0; i < 10'000; ++i) AddRank(report, i % 2 == 0 ? State::STOPPED : State::LOST);
  report.mutable_cause()->add_last_lines(std::string(1'000'000, 'x'));
  EXPECT_THAT(FormatSummary(report), HasSubstr("stopped:  5002 other ranks (0,3,5,7,"));
  EXPECT_LT(FormatSummary(report).size(), 3000);
}

TEST(Annotation, IsOneLineWhateverItQuotes) {
  v1::Report report = Crash();
  report.mutable_cause()->set_message("100%0A\r::warning::a\n::stop-commands::b");
  EXPECT_THAT(FormatAnnotation(report),
              AllOf(StartsWith("::error title=dslaunch::job failed: 100%250A\\x0d::warning::a%0A"),
                    Not(HasSubstr("\n")), Not(HasSubstr("\r"))));
}

TEST(Annotation, KeepsBothEndsOfALongSummary) {
  v1::Report report = Crash();
  for (int i = 0; i < 100; ++i) report.mutable_cause()->add_last_lines(std::string(100, 'x'));
  report.mutable_cause()->add_last_lines("the error");
  const std::string annotation = FormatAnnotation(report);
  EXPECT_THAT(annotation, AllOf(HasSubstr("SIGSEGV"), HasSubstr("the error"), EndsWith("(0,3)")));
  EXPECT_LT(annotation.size(), 4200);
}

TEST(Junit, FailsTheCulpritAndSkipsTheStopped) {
  EXPECT_THAT(FormatJunitReport(Crash()),
              AllOf(HasSubstr(R"(tests="5" failures="2" errors="1" time="0.000" skipped="2")"),
                    HasSubstr(R"(<failure type="signal" message="rank 1 on gpu-b (pid 812))")));
}

TEST(Junit, NeverLooksGreenForAJobThatFailed) {
  v1::Report report;
  report.set_status(v1::Report::CANCELLED);
  AddRank(report, State::STOPPED);
  EXPECT_THAT(FormatJunitReport(report), HasSubstr(R"(tests="2" failures="1")"));
}

}  // namespace
}  // namespace dslaunch
