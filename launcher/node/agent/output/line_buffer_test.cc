#include "launcher/node/agent/output/line_buffer.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace dslaunch {
namespace {

using namespace std::chrono_literals;

constexpr Clock::time_point kStart{};

RC_GTEST_PROP(LineBuffer, FragmentsComeOutAsTheSameBytesInWholeLines, ()) {
  const auto fragments = *rc::gen::container<std::vector<std::string>>(
      rc::gen::container<std::string>(rc::gen::element('a', '\n', '\r', '\0', '\xff')));
  LineBuffer buffer;
  std::string written;
  std::string shown;
  for (const std::string& fragment : fragments) {
    written += fragment;
    shown += buffer.Add(fragment, kStart);
    RC_ASSERT(shown == written.substr(0, written.rfind('\n') + 1));
  }
  RC_ASSERT(shown + buffer.Flush() == written);
}

TEST(LineBuffer, APromptIsDueOnceItStopsGrowing) {
  LineBuffer buffer;
  EXPECT_EQ(buffer.Add("done\nname", kStart), "done\n");
  EXPECT_EQ(buffer.Add("? ", kStart + 100ms), "");
  EXPECT_EQ(buffer.Deadline(), kStart + 100ms + LineBuffer::kPromptWait);
  EXPECT_EQ(buffer.Flush(), "name? ");
  EXPECT_EQ(buffer.Deadline(), std::nullopt);
}

TEST(LineBuffer, ALineThatNeverStopsGrowingIsStillShown) {
  LineBuffer buffer;
  for (int dot = 0; dot < 100; ++dot) EXPECT_EQ(buffer.Add(".", kStart + dot * 100ms), "");
  EXPECT_EQ(buffer.Deadline(), kStart + LineBuffer::kLongestWait);
}

TEST(LineBuffer, AProgressBarIsDueSoon) {
  LineBuffer buffer;
  EXPECT_EQ(buffer.Add("\r 10%", kStart), "");
  EXPECT_EQ(buffer.Deadline(), kStart + LineBuffer::kRedrawWait);
}

TEST(LineBuffer, TimeUnderBackPressureDoesNotCount) {
  LineBuffer buffer;
  EXPECT_EQ(buffer.Add("half", kStart), "");
  buffer.Resume(kStart + 1h);
  EXPECT_EQ(buffer.Deadline(), kStart + 1h + LineBuffer::kPromptWait);
}

TEST(LineBuffer, OnlyALineAboveTheLimitIsLetGoEarly) {
  LineBuffer buffer;
  EXPECT_EQ(buffer.Add(std::string(LineBuffer::kMaxLine, 'x'), kStart), "");
  EXPECT_EQ(buffer.Add("x", kStart).size(), LineBuffer::kMaxLine + 1);
}

}  // namespace
}  // namespace dslaunch
