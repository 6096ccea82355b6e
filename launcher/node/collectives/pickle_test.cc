#include "launcher/node/collectives/pickle.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <string>

#include "launcher/base/system_files.h"

namespace dslaunch {
namespace {

using namespace std::string_literals;

template <typename Number>
std::string BytesOf(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string PickledText(const std::string& text) {
  return "X" + BytesOf(static_cast<std::uint32_t>(text.size())) + text;
}

auto IsRefusedWith(const std::string& words) {
  return testing::ThrowsMessage<UnreadableDump>(testing::HasSubstr(words));
}

RC_GTEST_PROP(Pickle, KeepsNumbersAndText,
              (std::int64_t large, std::int32_t middle, std::uint16_t small,
               const std::string& text)) {
  const PlainData data =
      ReadPickle("\x80\x02}(" + PickledText("key") + "(\x8a\x08" + BytesOf(large) + "J" +
                 BytesOf(middle) + "M" + BytesOf(small) + PickledText(text) + "q\x07h\x07tu.");
  const Plain& list = data.Root().Field("key");
  RC_ASSERT(list.Item(0).number == large);
  RC_ASSERT(list.Item(1).number == middle);
  RC_ASSERT(list.Item(2).number == small);
  RC_ASSERT(list.Item(3).text == text);
  RC_ASSERT(list.Item(4).text == text);
}

RC_GTEST_PROP(Pickle, ADumpThatIsStillBeingWrittenIsRefused, ()) {
  const std::string dump = ReadSystemFile("tests/dumps/gloo-2.10-waiting.pickle");
  const std::size_t size = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, dump.size()));
  RC_ASSERT_THROWS_AS(static_cast<void>(ReadPickle(dump.substr(0, size))), UnreadableDump);
}

TEST(Pickle, RefusesWhatWouldRunCode) {
  EXPECT_THAT(
      [] {
        return ReadPickle(
            "\x80\x02"
            "cbuiltins\nprint\n)R.");
      },
      IsRefusedWith("at byte 3, opcode 0x63 is not plain data"));
}

TEST(Pickle, RefusesBrokenStructure) {
  for (const std::string& bytes :
       {"."s, "NN."s, "]e."s, "](Nu."s, "}(Nu."s, "h\x01."s, "N(\x85."s, "q\x01."s, "(N."s}) {
    EXPECT_THROW(static_cast<void>(ReadPickle(bytes)), UnreadableDump) << bytes;
  }
}

TEST(Pickle, SharedValuesAreNotCopied) {
  const PlainData data = ReadPickle(
      "]q\x01(h\x01h\x01"
      "e.");
  EXPECT_THAT(data.Root().items, testing::ElementsAre(&data.Root(), &data.Root()));
}

TEST(Pickle, RefusesPastItsLimits) {
  EXPECT_THAT([] { return ReadPickle(std::string(PlainData::kDeepest + 1, '(')); },
              IsRefusedWith("nested too deeply"));
  EXPECT_THAT([] { return ReadPickle(std::string(PlainData::kMostBytes + 1, 'N')); },
              IsRefusedWith("too large"));
  EXPECT_THAT([] { return ReadPickle("X\xff\xff\xff\xff."); }, IsRefusedWith("cut short"));
  EXPECT_THAT([] { return ReadJsonDump(std::string(1000, '[') + std::string(1000, ']')); },
              IsRefusedWith("nested too deeply"));
}

}  // namespace
}  // namespace dslaunch
