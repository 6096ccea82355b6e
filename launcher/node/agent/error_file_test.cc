#include "launcher/node/agent/error_file.h"

#include <gtest/gtest.h>

#include <fstream>

#include "launcher/base/system.h"

namespace dslaunch {
namespace {

std::string TracebackOf(const std::string& contents) {
  const std::filesystem::path file = testing::TempDir() + RandomHex(16);
  std::ofstream(file) << contents;
  const std::string traceback = ReadTraceback(file);
  remove(file);
  return traceback;
}

TEST(ErrorFile, BothOfTorchelasticsFormsAreRead) {
  EXPECT_EQ(TracebackOf(R"({"message": {"message": "E", "extraInfo": {"py_callstack": "T\nE"}}})"),
            "T\nE");
  EXPECT_EQ(TracebackOf(R"({"message": "E", "timestamp": 1})"), "E");
}

TEST(ErrorFile, AnythingElseIsNoTraceback) {
  EXPECT_EQ(ReadTraceback("/nonexistent"), "");
  for (const char* contents : {"", "{", "[]", "3", R"({"message": 3})", R"({"message": [1]})"}) {
    EXPECT_EQ(TracebackOf(contents), "") << contents;
  }
  EXPECT_EQ(TracebackOf(std::string(100'000, '[') + std::string(100'000, ']')), "");
}

}  // namespace
}  // namespace dslaunch
