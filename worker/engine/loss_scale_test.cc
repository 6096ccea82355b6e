#include "worker/engine/loss_scale.h"

#include <gtest/gtest.h>

namespace dslaunch::worker {
namespace {

TEST(LossScale, DoublesOneStepAfterTheWindowAndThenOnceAWindow) {
  const LossScaleConfig config{.window = 500};
  LossScale scale;
  for (int step = 1; step <= 1001; ++step) {
    scale.AfterCleanStep(config);
    ASSERT_EQ(scale.value, 1 << ((step - 1) / 500)) << step;
  }
}

TEST(LossScale, HysteresisForgivesOneOverflowUntilTheScaleHasDoubled) {
  const LossScaleConfig config{.window = 1, .hysteresis = 2};
  LossScale scale{.value = 16};
  for (const double expected : {16, 8, 4}) {
    EXPECT_TRUE(scale.AfterOverflow(config));
    EXPECT_EQ(scale.value, expected);
  }
  scale.AfterCleanStep(config);
  scale.AfterCleanStep(config);
  EXPECT_TRUE(scale.AfterOverflow(config));
  EXPECT_EQ(scale.value, 8);
}

TEST(LossScale, AnOverflowAtTheFloorIsFatalUnlessTheScaleIsFixed) {
  LossScale scale{.value = 2};
  EXPECT_TRUE(scale.AfterOverflow({.hysteresis = 1}));
  EXPECT_FALSE(scale.AfterOverflow({.hysteresis = 1}));
  EXPECT_TRUE(scale.AfterOverflow({.dynamic = false}));
  EXPECT_EQ(scale.value, 1);
}

}  // namespace
}  // namespace dslaunch::worker
