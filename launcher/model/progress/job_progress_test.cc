#include "launcher/model/progress/job_progress.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cmath>

namespace dslaunch {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::string Bar(std::string_view label, int step, int total, std::string_view postfix = "") {
  return fmt::format("\r{}{:3}%|##| {}/{} [00:01<00:01,  2.00it/s{}]", label, 100 * step / total,
                     step, total, postfix);
}

std::string InnerBar(int step, int total, std::string_view postfix = "") {
  return '\n' + Bar("", step, total, postfix) + "\x1b[A";
}

class Progress : public testing::Test {
 protected:
  Progress() { job.BeginAttempt(1, 2); }

  void Print(const std::string& text, Rank rank = 0) {
    const Stream stream =
        text.find("it/s") == std::string::npos ? Stream::kStdout : Stream::kStderr;
    job.OnOutput(rank, stream, text, {.job = now, .node = now});
  }

  /// Steps at that rate for so long.
  void Train(double steps_per_second, int seconds) {
    for (int left = static_cast<int>(steps_per_second * seconds); left > 0; --left) {
      now += 1 / steps_per_second;
      Print(fmt::format("step={} loss=1\n", ++step));
    }
  }

  v1::Report Report() {
    v1::Report report;
    report.set_status(v1::Report::RUNNING);
    for (const Rank rank : {0, 1}) {
      report.add_ranks()->set_rank(rank);
      report.mutable_ranks()->rbegin()->set_state(v1::RankReport::RUNNING);
    }
    job.CatchUp();
    job.Complete(report, now);
    return report;
  }

  /// "step/total loss"
  std::string State() {
    const v1::Progress progress = Report().progress();
    const auto loss = progress.values().find("loss");
    return fmt::format("{}/{} {}", progress.lacks_step() ? "-" : std::to_string(progress.step()),
                       progress.has_total() ? std::to_string(progress.total()) : "-",
                       loss == progress.values().end() ? "-" : fmt::format("{}", loss->second));
  }

  std::vector<std::string> Alarms() {
    std::vector<std::string> texts;
    for (const v1::Happening& alarm : job.TakeAlarms()) texts.push_back(alarm.text());
    return texts;
  }

  JobProgress job{{R"(err (?P<loss>\S+))"}};
  double now = 0;
  int step = 0;
};

TEST_F(Progress, TheTrainersEvaluationsAreNotItsSteps) {
  Print(Bar("", 10, 30) + InnerBar(2, 4));
  EXPECT_EQ(State(), "10/30 -");
  Print("{'loss': '2.5', 'epoch': '1'}\n");
  Print(InnerBar(3, 30) + Bar("", 30, 30) + '\n' + Bar("", 2, 4) + Bar("", 4, 4) + '\n');
  Print("  train_loss = 9\ntrain_loss: 9\n");
  EXPECT_EQ(State(), "30/30 2.5");

  Print(Bar("", 5, 50));
  Print("{'loss': '1.5', 'epoch': '1'}\n");
  EXPECT_EQ(State(), "5/50 1.5");
}

TEST_F(Progress, EpochsAddUp) {
  Print(Bar("Epoch 1/3: ", 10, 10, ", loss=2") + Bar("Epoch 2/3: ", 4, 10, ", loss=1"));
  EXPECT_EQ(State(), "14/30 1");
  Print(Bar("Epoch 2/3: ", 10, 10) + Bar("Epoch 3/3: ", 10, 10));
  EXPECT_EQ(State(), "30/30 1");
}

TEST_F(Progress, AResumedLightningRunKeepsItsNumbers) {
  Print(Bar("Epoch 7: ", 3, 10, ", v_num=1, train_loss=0.5"));
  EXPECT_EQ(State(), "73/- 0.5");
}

TEST_F(Progress, OneBarForAllEpochsIsNotAddedUp) {
  Print(Bar("Epoch 0: ", 9, 100) + Bar("Epoch 1: ", 9, 100) + Bar("Epoch 1: ", 12, 100));
  EXPECT_EQ(State(), "12/100 -");
}

TEST_F(Progress, LinesThatStartAgainEachEpochAddUp) {
  Print("epoch 0 step 0 loss 3\nepoch 0 step 9 loss 2\nepoch 1 step 0 loss 1\n");
  EXPECT_EQ(State(), "10/- 1");
}

TEST_F(Progress, TheInnerBarCountsIfItHasTheLoss) {
  Print(Bar("", 1, 5) + InnerBar(7, 100, ", loss=0.5") + Bar("", 2, 5));
  EXPECT_EQ(State(), "7/100 0.5");
}

TEST_F(Progress, APatternGivesTheLossAndABarTheSteps) {
  Print(Bar("", 3, 9, ", loss=5, err 0.25 "));
  EXPECT_EQ(State(), "3/9 0.25");
}

TEST_F(Progress, AReportBeatsWhatIsPrinted) {
  Print("step=1 loss=1\n");
  v1::Progress report;
  report.set_step(50);
  job.OnReport(0, report, {});
  Print("step=2 loss=1\n");
  EXPECT_EQ(State(), "50/- -");
}

TEST_F(Progress, TheLeadIsTheRankWithTheLoss) {
  Print(Bar("", 3, 9));
  Print("\x1b[31mstep:  4  \x1b[32mloss:  7.5\x1b[0m\n", 1);
  EXPECT_EQ(State(), "4/- 7.5");
  EXPECT_EQ(Report().ranks(0).progress().step(), 3);
}

TEST_F(Progress, ARateGoesStaleOnlyAfterMuchLongerThanUsual) {
  Train(4, 3);
  now += 9;
  EXPECT_EQ(Report().progress().steps_per_second(), 4);
  now += 2;
  EXPECT_TRUE(Report().progress().is_stale());
  EXPECT_EQ(Report().progress().steps_per_second(), 0);
  EXPECT_EQ(Report().progress().age_seconds(), 11);

  Train(1.0 / 64, 128);
  now += 150;
  EXPECT_FALSE(Report().progress().is_stale());
}

TEST_F(Progress, ALossThatIsNotANumberIsToldOnceUntilItRecovers) {
  Print("step=1 loss=1\n");
  Print("step=2 loss=nan\nstep=3 loss=nan\n", 1);
  Print("step=2 loss=nan\n");
  EXPECT_THAT(Alarms(), ElementsAre("the loss has turned NaN on rank 1, at step 2"));
  Print("step=4 loss=1\nstep=5 loss=inf\n", 1);
  EXPECT_THAT(Alarms(), ElementsAre("the loss has turned infinite on rank 1, at step 5"));
}

TEST_F(Progress, ADoubtfulNanMustFollowANumberOrLast) {
  Print("clip_loss: inf\n");
  Print(Bar("", 1, 9, ", loss=nan") + Bar("", 2, 9, ", loss=3"));
  Print("step=2 mask loss: nan\n");
  EXPECT_THAT(Alarms(), IsEmpty());
  Print(Bar("", 3, 9, ", loss=nan"));
  EXPECT_THAT(Alarms(), testing::SizeIs(1));
  Print("loss: nan\nloss: nan\nloss: nan\n", 1);
  job.BeginAttempt(2, 2);
  Print("loss: nan\nloss: nan\nloss: nan\n");
  EXPECT_THAT(Alarms(), ElementsAre("the loss has turned NaN on rank 0"));
}

TEST_F(Progress, AFasterBarBeforeTrainingIsNoSlowdown) {
  for (int count = 1; count <= 600; ++count, now += 0.1) Print(Bar("", count, 600));
  for (int count = 1; count <= 60; ++count, now += 1) Print(Bar("", count, 90));
  EXPECT_EQ(State(), "60/90 -");
  EXPECT_THAT(Alarms(), IsEmpty());
}

TEST_F(Progress, ABarOutlastsSettingsAndOccasionalLines) {
  Print("Namespace(step=1000, aux_loss=0.01)\n");
  Print(Bar("", 10, 40));
  Print("step=10, skipped=0, lr=[0.1]\nstep 10 loss 2\n");
  Print(Bar("", 20, 40));
  Print("step 20 loss 1\n");
  Print(Bar("", 40, 40));
  EXPECT_EQ(State(), "40/40 1");
}

TEST_F(Progress, LinesOfStepsReplaceABarOfEpochs) {
  Print(Bar("", 1, 5));
  Print("step 110 loss 2\nstep 120 loss 1\n");
  Print(Bar("", 2, 5));
  EXPECT_EQ(State(), "120/- 1");
}

TEST_F(Progress, OfTwoBarsWithALossTheShorterIsValidations) {
  Print(Bar("", 30, 30, ", loss=1") + '\n' + Bar("", 3, 7, ", loss=9"));
  EXPECT_EQ(State(), "30/30 1");
}

TEST_F(Progress, DeepSpeedsTimerCountsOnlyWithoutItsEngine) {
  const std::string timer = "epoch=0/micro_step=10/global_step=10, RunningAvgSamplesPerSec=9\n";
  Print(timer);
  EXPECT_EQ(State(), "10/- -");
  Print("step=5010, skipped=0, lr=[0.1]\n" + timer);
  EXPECT_EQ(State(), "5010/- -");
}

TEST_F(Progress, ATotalWaitsUntilItIsKnownWhatItCounts) {
  Print("Epoch [0/2], Step [100/150], Loss: 2\n");
  EXPECT_EQ(State(), "100/- 2");
  Print("Epoch [1/2], Step [100/150], Loss: 1\n");
  EXPECT_EQ(State(), "250/300 1");
}

TEST_F(Progress, AHalvedRateIsToldOnce) {
  Train(8, 60);
  Train(4, 60);
  EXPECT_THAT(Alarms(), ElementsAre(testing::StartsWith(
                            "the rate of steps has fallen from 8.0/s to 4.0/s, at step ")));
}

TEST_F(Progress, PausesAndASlightFallAreNoSlowdown) {
  for (int epoch = 0; epoch < 20; ++epoch) {
    Train(epoch < 10 ? 8 : 6, 12);
    now += epoch % 2 == 0 ? 600 : 20;
  }
  EXPECT_THAT(Alarms(), IsEmpty());
}

TEST_F(Progress, AFloodIsSampledAndItsEndIsRead) {
  std::string block;
  for (int line = 1; line <= 100'000; ++line) {
    block += fmt::format("step={} loss=1\n", line);
    if (line % 1000 == 0) Print(std::exchange(block, {}));
  }
  Print("step=5 loss=2\n", 1);
  EXPECT_EQ(State(), "100000/- 1");
  EXPECT_EQ(Report().ranks(1).progress().step(), 5);
  v1::Chronicle chronicle;
  job.Complete(chronicle);
  std::uint64_t read = 0;
  for (const v1::CurvePoint& point : chronicle.curve()) read += point.losses();
  EXPECT_LT(read, 5000);
  EXPECT_EQ(chronicle.last_lines().rbegin()->text(), "step=100000 loss=1");
}

TEST(CurveProperties, ItStaysBoundedAndKeepsTheMeanAndTheEnd) {
  EXPECT_TRUE(rc::check([](std::uint8_t pause) {
    Curve curve;
    const int count = *rc::gen::inRange(1, 4000);
    double seconds = 0;
    for (int step = 1; step <= count; ++step) {
      v1::CurvePoint point;
      point.set_seconds(seconds += step % 100 == 0 ? pause * 1000 : pause % 3);
      point.set_step(step);
      point.set_loss(step);
      point.set_losses(1);
      curve.Add(point);
    }
    double sum = 0;
    for (const auto& point : curve.Points())
      sum += point.loss() * static_cast<double>(point.losses());
    RC_ASSERT(curve.Points().size() <= Curve::kMostPoints);
    RC_ASSERT(curve.Points().back().step() == count);
    RC_ASSERT(std::abs((sum / count) - ((count + 1) / 2.0)) < 1e-6);
  }));
}

TEST(LineSamplerProperties, LinesAreTheSameHoweverTheyAreCut) {
  EXPECT_TRUE(rc::check([] {
    const auto text = *rc::gen::container<std::string>(rc::gen::elementOf(std::string("ab\n")));
    std::string whole;
    LineSampler sampler(1, [&](const LineSampler::Line& line) {
      if (line.is_ended) whole.append(line.text) += '\n';
    });
    for (std::size_t at = 0, size = 0; at < text.size(); at += size) {
      size = *rc::gen::inRange<std::size_t>(1, 6);
      sampler.Add(0, Stream::kStdout, text.substr(at, size), {});
    }
    std::string expected;
    for (const char letter : text.substr(0, text.rfind('\n') + 1)) {
      if (letter != '\n' || (!expected.empty() && expected.back() != '\n')) expected += letter;
    }
    RC_ASSERT(whole == expected);
  }));
}

}  // namespace
}  // namespace dslaunch
