#include "launcher/node/agent/output/output_tail.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace dslaunch {
namespace {

using testing::ElementsAre;

TEST(OutputTail, KeepsBothStreamsInOrderAndTheUnfinishedLine) {
  OutputTail tail;
  tail.Add(Stream::kStdout, "one\n\n");
  tail.Add(Stream::kStderr, "tw");
  tail.Add(Stream::kStderr, "o\r\n");
  tail.Add(Stream::kStdout, "\r 1%\r 2%\nlast words");
  EXPECT_THAT(tail.LastLines(), ElementsAre("one", "two", " 2%", "last words"));
}

TEST(OutputTail, ABusyStdoutDoesNotPushTheErrorOut) {
  OutputTail tail;
  tail.Add(Stream::kStderr, "ValueError\n");
  for (int i = 0; i < 10'000; ++i) tail.Add(Stream::kStdout, "step " + std::to_string(i) + "\n");
  const std::vector<std::string> lines = tail.LastLines();
  ASSERT_EQ(lines.size(), OutputTail::kLines);
  EXPECT_EQ(lines.front(), "ValueError");
  EXPECT_EQ(lines.back(), "step 9999");
}

TEST(OutputTail, ALongTracebackIsKeptWhole) {
  OutputTail tail;
  tail.Add(Stream::kStderr, "Traceback (most recent call last):\n");
  for (int i = 0; i < 60; ++i) tail.Add(Stream::kStderr, "  File \"train.py\"\n");
  tail.Add(Stream::kStderr, "ValueError: bad\n");
  EXPECT_EQ(tail.LastLines().size(), 62);
}

TEST(OutputTail, ATracebackKeepsItsTimeAmongOtherLines) {
  using namespace std::chrono_literals;
  const Clock::time_point start;
  OutputTail tail;
  tail.Add(Stream::kStderr, "loading\n", start);
  EXPECT_EQ(tail.TracebackTime(), std::nullopt);
  tail.Add(Stream::kStderr, "Traceback (most recent call last):\nKeyError: 1\n", start + 1min);
  tail.Add(Stream::kStderr, "epoch 2\n", start + 1h);
  EXPECT_EQ(tail.TracebackTime(), start + 1min);
}

TEST(OutputTail, ALongLineKeepsBothEnds) {
  OutputTail tail;
  tail.Add(Stream::kStderr, "Error: " + std::string(5000, 'x') + " at last\n");
  EXPECT_THAT(tail.LastLines(),
              ElementsAre(testing::AllOf(testing::StartsWith("Error: "), testing::EndsWith("last"),
                                         testing::SizeIs(testing::Le(OutputTail::kLineSize)))));
}

}  // namespace
}  // namespace dslaunch
