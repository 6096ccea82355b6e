#include "launcher/model/placement/env_file.h"

#include <gmock/gmock.h>

#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/test_support.h"

namespace dslaunch {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string EnvFileErrorOf(std::string_view text) {
  return UsageErrorOf([&] { return ApplyEnvFile(text); });
}

TEST(EnvFile, SkipsCommentsAndBlankLinesAndExport) {
  EXPECT_EQ(ApplyEnvFile("\xEF\xBB\xBF# X=1\r\n\r\n export\tA = 1 \r\nexport=2\nexported=3"),
            (Environment{{"A", "1"}, {"export", "2"}, {"exported", "3"}}));
}

TEST(EnvFile, ALaterValueWinsAndMayBuildOnAnEarlierOne) {
  EXPECT_EQ(ApplyEnvFile("A=1\nA=2\nPATH=\"/x:$PATH\"\nPATH=$PATH:/y$A", {{"PATH", "/bin"}}),
            (Environment{{"A", "2"}, {"PATH", "/x:/bin:/y2"}}));
}

TEST(EnvFile, ReadsValues) {
  for (const auto& [written, meant] : std::vector<std::pair<std::string, std::string>>{
           {"", ""},
           {" # none", ""},
           {"a  b # comment", "a  b"},
           {"#a#b", "#a#b"},
           {"=mlx5_0:1,^lo", "=mlx5_0:1,^lo"},
           {R"(" a # b " # comment)", " a # b "},
           {R"('$V "x"')", R"($V "x")"},
           {R"("\$V \"x\" \\ \n")", R"($V "x" \ \n)"},
           {R"("$V"x:'$V':$V)", "vx:$V:v"},
           {R"({"k": "$V"})", R"({"k": "v"})"},
           {R"(it's C:\\dir)", R"(it's C:\\dir)"},
           {R"(\$V)", "$V"},
           {"${V}x$UNSET.", "vx."},
           {"pa$$V $ $1 5$", "pa$$V $ $1 5$"},
           {"'$(date) `date`'", "$(date) `date`"},
           {"a`b", "a`b"},
           {R"($V:"/my dir")", "v:/my dir"},
           {"~/a:~:b~/c:~d", "/home/a:/home:b~/c:~d"},
           {"'~/a'", "~/a"},
           {"8.0;9.0;", "8.0;9.0;"},
           {"DRIVER=x;UID=y", "DRIVER=x;UID=y"},
           {"--a=1 b=2", "--a=1 b=2"},
           {"'x B=2'", "x B=2"},
           {"${UNSET:-$V} ${V:-no}", "v v"},
           {"/x${V:+:${V}}${UNSET:+:${UNSET}}", "/x:v"},
           {"$DOLLAR", "$V"},
           {"caf\xE9", "caf\xE9"},
       }) {
    EXPECT_EQ(
        ApplyEnvFile("A=" + written, {{"V", "v"}, {"DOLLAR", "$V"}, {"HOME", "/home"}}).at("A"),
        meant)
        << written;
  }
}

TEST(EnvFile, AnExportedValueIsReadAsAShellWould) {
  EXPECT_EQ(ApplyEnvFile("export A=/x:\"/my dir\";\nexport B=1; # on\nexport C={\"k\": 1}"),
            (Environment{{"A", "/x:/my dir"}, {"B", "1"}, {"C", "{\"k\": 1}"}}));
}

TEST(EnvFile, WhatOnlyAShellCouldDoIsRefusedWithItsLine) {
  for (const auto& [line, problem] : std::vector<std::pair<std::string, std::string>>{
           {"A=1 B=2", "runs into another variable"},
           {"export A=1 https_proxy=2", "runs into another variable"},
           {"http_proxy=1 https_proxy=2", "runs into another variable"},
           {"A= B=2", "runs into another variable"},
           {"export A=1;B=2", "runs into another variable"},
           {"A=1; export A", "runs into another variable"},
           {"A=/x:\\\nB=2", "goes on after a \\"},
           {"A=$(hostname)", "holds a command"},
           {"A=\"x`hostname`\"", "holds a command"},
       }) {
    EXPECT_THAT(EnvFileErrorOf("Z=0\n" + line), HasSubstr("env:2: the value " + problem)) << line;
  }
}

TEST(EnvFile, OnlyAValueThatKeepsTheOldOneExtendsIt) {
  const auto extends = [](const char* line) { return ExtendsItself(ParseEnvFile(line, "")[0]); };
  for (const char* line : {"A=/x:$A", "A=/x${A:+:$A}", "A=${A:-x}"}) {
    EXPECT_TRUE(extends(line)) << line;
  }
  for (const char* line : {"A=/x", "A=$AB", "A='$A'", "A=${A:+x}"}) {
    EXPECT_FALSE(extends(line)) << line;
  }
}

TEST(EnvFile, AVariableFromElsewhereIsNotExpanded) {
  v1::NodeSetup setup;
  v1::Variable& variable = *setup.add_variables();
  variable.set_name("A");
  variable.set_value("$HOME $$");
  Environment environment;
  ApplyVariables(setup, environment);
  EXPECT_EQ(environment.at("A"), "$HOME $$");
}

TEST(EnvFile, AMistakeGetsFileLineAndCaret) {
  EXPECT_EQ(EnvFileErrorOf("A=1\nB=\"open\n"),
            "env:2: the value has a \" that is never closed\n"
            "  B=...\n"
            "    ^");
}

TEST(EnvFile, NoErrorShowsAValue) {
  for (const char* text : {"TOKEN hunter2", "TOKEN: hunter2", "TOKEN='hunter2", "=hunter2",
                           "1A=hunter2", "TOKEN=${hunter2", "TOKEN=${hunter2%x}",
                           "TOKEN=${}hunter2", "TOKEN=\xE2\x80\x9Chunter2\xE2\x80\x9D"}) {
    EXPECT_THAT(EnvFileErrorOf(text), AllOf(HasSubstr("env:1: "), Not(HasSubstr("hunter2"))))
        << text;
  }
}

TEST(EnvFile, AZeroByteDoesNotShowTheValueBeforeIt) {
  EXPECT_THAT(EnvFileErrorOf(std::string("A=1\nTOKEN=hunter2") + '\0'),
              AllOf(HasSubstr("env:2: found a zero byte"), Not(HasSubstr("hunter2"))));
}

TEST(EnvFile, TheNameCountsTowardsTheLimitOfAVariable) {
  const std::string longest = "NAME=" + std::string(kMaxVariableBytes - sizeof "NAME=", 'x');
  EXPECT_TRUE(ApplyEnvFile(longest).contains("NAME"));
  EXPECT_THAT(EnvFileErrorOf(longest + 'x'), HasSubstr("longer than the 128 KiB"));
}

TEST(EnvFile, ManyCopiesOfALongValueAreRefused) {
  constexpr std::size_t kLong = 64U << 10U;
  std::string text = "A=" + std::string(kLong, 'x');
  for (std::size_t copy = 1; copy < kMaxFileBytes / kLong; ++copy) text += "\nB=$A";
  EXPECT_TRUE(ApplyEnvFile(text).contains("B"));
  EXPECT_THAT(EnvFileErrorOf(text + "\nC=$A"),
              HasSubstr("cannot set \"C\": the values so far expand to more than 64 MiB"));
}

TEST(EnvFile, RefusesRunawayGrowthAndNesting) {
  std::string doubling = "A=x\n";
  std::string nested = "A=";
  for (int i = 0; i < 64; ++i) {
    doubling += "A=$A$A\n";
    nested += "${B:-";
  }
  EXPECT_THAT(EnvFileErrorOf(doubling),
              HasSubstr("cannot set \"A\": it is longer than the 128 KiB"));
  EXPECT_THAT(EnvFileErrorOf(nested), HasSubstr("nested more than 16 deep"));
}

}  // namespace
}  // namespace dslaunch
