#include "worker/base/console.h"

#include <gtest/gtest.h>

namespace dslaunch::worker {
namespace {

TEST(FormatBar, IsFullOnlyWhenDone) {
  EXPECT_EQ(FormatBar("epoch 1/2", 0, "x"), "epoch 1/2 [................]   0% x");
  EXPECT_EQ(FormatBar("epoch 1/2", 0.999, "x"), "epoch 1/2 [###############.]  99% x");
  EXPECT_EQ(FormatBar("epoch 1/2", 1, "x"), "epoch 1/2 [################] 100% x");
}

TEST(FormatBar, SurvivesAServerThatSendsMoreThanItAnnounced) {
  EXPECT_EQ(FormatBar("download", 1.5, "x"), FormatBar("download", 1, "x"));
}

TEST(FormatTimeLeft, ShowsHoursOnlyIfThereAreAny) {
  EXPECT_EQ(FormatTimeLeft(3599.9), "59:59 left");
  EXPECT_EQ(FormatTimeLeft(3607), "1:00:07 left");
}

TEST(ProgressBar, CoversALongerPredecessorAndLeavesAnEmptyLine) {
  testing::internal::CaptureStdout();
  {
    ProgressBar bar(true);
    bar.Draw("a", 0, "long");
    bar.Draw("a", 0, "x");
  }
  const std::string first = FormatBar("a", 0, "long");
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "\r" + first + "\r" + FormatBar("a", 0, "x") +
                                                        "   \r" + std::string(first.size(), ' ') +
                                                        "\r");
}

}  // namespace
}  // namespace dslaunch::worker
