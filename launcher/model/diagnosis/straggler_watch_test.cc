#include "launcher/model/diagnosis/straggler_watch.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>

namespace dslaunch {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using Warning = StragglerWatch::Warning;

std::vector<Warning> Warnings(std::uint32_t world_size, int steps,
                              const std::function<double(Rank, int)>& seconds,
                              bool on_gpu = false) {
  StragglerWatch watch(world_size);
  std::vector<Warning> warnings;
  v1::Progress progress;
  if (on_gpu) (*progress.mutable_values())["timed_on_gpu"] = 1;
  for (int step = 0; step < steps; ++step) {
    for (Rank rank = 0; rank < world_size; ++rank) {
      progress.set_step(step);
      (*progress.mutable_values())["compute_seconds"] = seconds(rank, step);
      if (auto warning = watch.Add(rank, progress)) warnings.push_back(*warning);
    }
  }
  return warnings;
}

TEST(StragglerWatch, WarnsOnceOfTheSlowerOfTwo) {
  const auto warnings = Warnings(2, 200, [](Rank rank, int) { return rank == 1 ? 0.2 : 0.1; });
  ASSERT_THAT(warnings, ElementsAre(Field(&Warning::rank, 1)));
  EXPECT_EQ(warnings[0].text,
            "is steadily slower than the rest: a step takes it 200 ms, against 100 ms (2.0 times "
            "as long)");
}

TEST(StragglerWatch, FindsOneAmongSixteenThousand) {
  EXPECT_THAT(Warnings(16000, 30, [](Rank rank, int) { return rank == 9001 ? 1.5 : 1.0; }),
              ElementsAre(Field(&Warning::rank, 9001)));
}

TEST(StragglerWatch, ASlowRackGetsSixteenWarningsAndTheLastSaysSo) {
  const auto warnings = Warnings(1000, 60, [](Rank rank, int) { return rank < 200 ? 2.0 : 1.0; });
  ASSERT_EQ(warnings.size(), 16);
  EXPECT_THAT(warnings[14].text, testing::EndsWith("as long)"));
  EXPECT_THAT(warnings[15].text, testing::EndsWith("; further slow ranks are not named"));
}

TEST(StragglerWatch, ForgivesWarmUpPausesAndAJobThatSlowsAsOne) {
  EXPECT_THAT(Warnings(4, 200, [](Rank r, int step) { return r == 0 && step < 15 ? 9.0 : 1.0; }),
              IsEmpty());
  EXPECT_THAT(Warnings(4, 200, [](Rank r, int step) { return r == 0 && step % 4 == 0 ? 9. : 1.; }),
              IsEmpty());
  EXPECT_THAT(Warnings(4, 200, [](Rank, int step) { return step < 100 ? 1.0 : 3.0; }), IsEmpty());
}

TEST(StragglerWatch, SeesThroughNoiseWithoutInventingAStraggler) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    std::mt19937 random(seed);
    std::lognormal_distribution<double> noise(0, 0.2);
    EXPECT_THAT(Warnings(16, 1000,
                         [&](Rank rank, int) { return noise(random) * (rank == seed ? 1.6 : 1); }),
                ElementsAre(Field(&Warning::rank, seed)));
  }
}

TEST(StragglerWatch, TrustsAGpusClockWithStepsOfUnderAMillisecond) {
  const auto seconds = [](Rank rank, int) { return rank == 1 ? 0.0005 : 0.00025; };
  EXPECT_THAT(Warnings(2, 100, seconds, /*on_gpu=*/true), ElementsAre(Field(&Warning::rank, 1)));
  EXPECT_THAT(Warnings(2, 100, seconds), IsEmpty());
}

TEST(StragglerWatch, IgnoresTinyDifferencesNonsenseAndALoneRank) {
  EXPECT_THAT(Warnings(2, 100, [](Rank r, int) { return r == 0 ? 0.001 : 0.0001; }), IsEmpty());
  for (const double nonsense : {0.0, -1.0, std::nan(""), HUGE_VAL}) {
    EXPECT_THAT(Warnings(2, 100, [&](Rank r, int) { return r == 0 ? 1 : nonsense; }), IsEmpty());
  }
  EXPECT_THAT(Warnings(1, 100, [](Rank, int) { return 1.0; }), IsEmpty());
}

}  // namespace
}  // namespace dslaunch
