#include "launcher/model/job/time_account.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <random>

namespace dslaunch {
namespace {

class TimeAccountTest : public testing::Test {
 protected:
  struct Step {
    std::int64_t number;
    double seconds;  ///< Since the attempt began.
  };

  void Begin(double now) {
    if (attempts++ > 0) account.EndAttempt(now - 1);
    account.BeginAttempt(now);
  }

  void Report(Step first, Step last, NodeId node = 0, bool went_back = false) {
    v1::FromAgent message;
    v1::Steps::Span& span = *message.mutable_idle()->mutable_steps()->mutable_reported();
    span.set_first_step(first.number);
    span.set_first_seconds(first.seconds);
    span.set_last_step(last.number);
    span.set_last_seconds(last.seconds);
    span.set_went_back(went_back);
    account.Note(node, message);
  }

  void CallCollectives(double first, double last, NodeId node = 0) {
    v1::FromAgent message;
    v1::Steps::Span& span = *message.mutable_activity()->mutable_steps()->mutable_backward();
    span.set_first_seconds(first);
    span.set_last_seconds(last);
    account.Note(node, message);
  }

  [[nodiscard]] v1::Report At(double now) const {
    v1::Report report;
    report.set_seconds(now);
    for (int attempt = 0; attempt < attempts; ++attempt) report.add_history();
    account.Complete(report);
    return report;
  }

  TimeAccount account;
  int attempts = 0;
};

TEST_F(TimeAccountTest, WithoutStepsOnlyTheGapBetweenAttemptsIsKnown) {
  Begin(0);
  Begin(50);
  const v1::Report report = At(100);
  EXPECT_FALSE(report.has_training());
  EXPECT_FALSE(report.history(0).has_training_seconds());
  EXPECT_DOUBLE_EQ(report.history(0).lost_seconds(), 1);
}

TEST_F(TimeAccountTest, CollectivesCountWhileEveryNodeStepsAndGiveABound) {
  Begin(0);
  CallCollectives(8, 45, 0);
  CallCollectives(10, 40, 1);
  EXPECT_FALSE(At(45).training().is_upper_bound());
  Begin(50);
  EXPECT_DOUBLE_EQ(At(53).history(0).lost_seconds(), 13);
  CallCollectives(5, 50);
  const v1::Report report = At(100);
  EXPECT_DOUBLE_EQ(report.history(0).lost_seconds(), 15);
  EXPECT_FALSE(report.history(0).has_repeated_steps());
  EXPECT_DOUBLE_EQ(report.training().share(), 0.75);
  EXPECT_TRUE(report.training().is_upper_bound());
}

TEST_F(TimeAccountTest, AResumeLosesTheStepsSinceItsCheckpointInEveryAttempt) {
  Begin(0);
  Report({1, 10}, {41, 50});
  Begin(60);  // It fails before its first step.
  Begin(70);
  Report({32, 5}, {52, 25});
  Begin(100);
  Report({22, 5}, {117, 100});
  const v1::Report report = At(200);
  EXPECT_EQ(report.history(0).repeated_steps(), 20);
  EXPECT_EQ(report.history(2).repeated_steps(), 21);
  EXPECT_DOUBLE_EQ(report.history(0).lost_seconds(), 30);
  EXPECT_DOUBLE_EQ(report.history(1).lost_seconds(), 15);
  EXPECT_DOUBLE_EQ(report.history(2).lost_seconds(), 30);
  EXPECT_DOUBLE_EQ(report.training().seconds(), 20 + 95);
  EXPECT_FALSE(report.training().is_upper_bound());
}

TEST_F(TimeAccountTest, AFaultThatEndsTheJobCostsTheTimeSinceItsLastStep) {
  Begin(0);
  Report({1, 10}, {41, 50});
  v1::Report report;
  report.set_seconds(100);
  report.add_history()->mutable_cause()->set_kind(v1::Cause::HANG);
  account.Complete(report);
  EXPECT_DOUBLE_EQ(report.history(0).lost_seconds(), 50);
  EXPECT_TRUE(report.training().is_upper_bound());
}

TEST_F(TimeAccountTest, NumbersThatWentBackSayNothingOfRepeats) {
  Begin(0);
  Report({1, 10}, {7, 50}, 0, /*went_back=*/true);
  Begin(60);
  Report({1, 5}, {9, 40});
  EXPECT_FALSE(At(100).history(0).has_repeated_steps());
  EXPECT_TRUE(At(100).training().is_upper_bound());
}

TEST_F(TimeAccountTest, TrainingAndLossesFillTheTimeWhateverTheNumbers) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same each time.
  std::uniform_int_distribution<std::int64_t> number(std::numeric_limits<std::int64_t>::min());
  Begin(0);
  Report({0, 1}, {100, 9});
  for (int attempt = 1; attempt < 200; ++attempt) {
    Begin(attempt * 10);
    const std::int64_t divisor = attempt % 2 == 0 ? 1 : std::int64_t{1} << 58U;
    Report({number(random) / divisor, 1}, {number(random) / divisor, 9});
    const v1::Report report = At((attempt + 1) * 10);
    double total = report.training().seconds();
    for (const v1::AttemptReport& each : report.history()) total += each.lost_seconds();
    ASSERT_NEAR(total, (attempt * 10) + 8, 1e-6);
  }
}

}  // namespace
}  // namespace dslaunch
