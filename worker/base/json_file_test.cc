#include "worker/base/json_file.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <map>
#include <string>

#include "worker/base/errors.h"

namespace dslaunch::worker {
namespace {

void ExpectRefusedJson(const std::string& text, const char* words) {
  EXPECT_THAT([&] { (void)ParseLenientJson(text, "a.json"); },
              testing::ThrowsMessage<UsageError>(testing::HasSubstr(words)));
}

TEST(LenientJson, TakesCommentsTrailingCommasAndWindowsEncodings) {
  const auto expected = nlohmann::json::parse(R"({"a": [1, 2], "b": "x,] // #"})");
  const std::string text =
      "{ # one\r\n \"a\": [1, /* } */ 2,],\r\n \"b\": \"x,] // #\", // two\r\n}";
  std::string utf16 = "\xFF\xFE";
  for (const char c : text) utf16 += {c, '\0'};
  std::string big_endian = "\xFE\xFF";
  for (const char c : text) big_endian += {'\0', c};
  for (const std::string& bytes : {text, "\xEF\xBB\xBF" + text, utf16, big_endian}) {
    EXPECT_EQ(ParseLenientJson(bytes, "a.json"), expected);
  }
}

TEST(LenientJson, ErrorsSayWhere) {
  ExpectRefusedJson("/* 1\n2 */ {\n  \"a\": True}", "a.json: parse error at line 3, column 8");
  ExpectRefusedJson(R"({"a": {"b": 1, "b": 2}})", R"(has the key "b" twice)");
  ExpectRefusedJson(std::string(100'000, '['), "more than 64 levels");
  ExpectRefusedJson(std::string("{}\0{", 4), "NUL byte");
  ExpectRefusedJson("\xFF\xFE{", "not valid UTF-16");
  ExpectRefusedJson("\xFF\xFE\x3D\xD8", "not valid UTF-16");  // Half of a pair.
}

TEST(LenientJson, LeavesWhatIsInStringsAlone) {
  EXPECT_TRUE(rc::check([] {
    const auto text =
        rc::gen::container<std::string>(rc::gen::elementOf(std::string("/*#,]}\"\\\n")));
    const nlohmann::json value =
        *rc::gen::container<std::map<std::string, std::string>>(text, text);
    RC_ASSERT(ParseLenientJson(value.dump(1), "a.json").dump() == value.dump());
  }));
}

TEST(LenientJson, AgreesWithTheStrictParserOrRefusesInWords) {
  EXPECT_TRUE(rc::check([] {
    const auto text = *rc::gen::resize(
        8, rc::gen::container<std::string>(rc::gen::elementOf(std::string("[[]]11,\"\\/*#\n"))));
    const nlohmann::json strict = ParseStrictJson(text);
    try {
      const std::string lenient = ParseLenientJson(text, "a.json").dump();
      RC_ASSERT(strict.is_discarded() || lenient == strict.dump());
    } catch (const UsageError&) {
      RC_ASSERT(strict.is_discarded());
    }
  }));
}

}  // namespace
}  // namespace dslaunch::worker
