#include "launcher/model/placement/lists.h"

#include <gmock/gmock.h>

#include "launcher/model/placement/test_support.h"

namespace dslaunch {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(NodeList, KeepsPaddingAndOrder) {
  EXPECT_THAT(ExpandNodeList("lx[15,08-10],login,n[9-10]", "x"),
              ElementsAre("lx15", "lx08", "lx09", "lx10", "login", "n9", "n10"));
}

TEST(NodeList, TheLastBracketVariesFastest) {
  EXPECT_THAT(ExpandNodeList("r[0-1]_b[0-1]x", "x"),
              ElementsAre("r0_b0x", "r0_b1x", "r1_b0x", "r1_b1x"));
}

TEST(NodeList, AMistakeNamesItsOrigin) {
  EXPECT_EQ(UsageErrorOf([] { return ExpandNodeList("a,b[1,5-3]", "SLURM_JOB_NODELIST"); }),
            "SLURM_JOB_NODELIST: the range \"5-3\" runs backwards\n"
            "  a,b[1,5-3]\n"
            "        ^");
}

TEST(NodeList, RefusesBrokenAndHugeLists) {
  for (const char* text :
       {"", "a,", "a[", "a]", "a[]", "a[1-]", "a[x]", "a[[1]]", "a[1-60000],b[1-60000]"}) {
    EXPECT_THROW(static_cast<void>(ExpandNodeList(text, "x")), UsageError) << text;
  }
}

TEST(Counts, RepeatsRuns) { EXPECT_THAT(ExpandCounts("2(x3),1", "x"), ElementsAre(2, 2, 2, 1)); }

TEST(Counts, RefusesBrokenAndHugeRuns) {
  for (const char* text : {"", "2,", "2(x", "2(x)", "2(x3", "2(3)", "(x3)", "2(x0)", "-1",
                           "1(x100001)", "1(x100000),1"}) {
    EXPECT_THROW(static_cast<void>(ExpandCounts(text, "x")), UsageError) << text;
  }
}

TEST(CoreList, ExpandsRanges) {
  EXPECT_THAT(ParseCoreList("1,3-5, 7", "x"), ElementsAre(1, 3, 4, 5, 7));
}

TEST(CoreList, NamesEachKindOfMistake) {
  const auto error_of = [](const char* text) {
    return UsageErrorOf([&] { return ParseCoreList(text, "--bind_core_list"); });
  };
  EXPECT_THAT(error_of("0-3,3"), HasSubstr("ascending"));
  EXPECT_THAT(error_of("3-1"), HasSubstr("ascending"));
  EXPECT_THAT(error_of("1,,2"), HasSubstr("expected a core number"));
  EXPECT_THAT(error_of("0-4294967295"), HasSubstr("below 65536"));
}

}  // namespace
}  // namespace dslaunch
