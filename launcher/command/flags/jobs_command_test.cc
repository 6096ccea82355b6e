#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using JobsCommandTest = CommandLineTest;

TEST_F(JobsCommandTest, FlagsOfLogsStandOnEitherSideOfTheJob) {
  const auto logs = std::get<JobsCommand>(Parse("dslaunch logs --rank 1 3fa -f --rank=4-5"));
  EXPECT_EQ(logs.verb, JobsCommand::Verb::kLogs);
  EXPECT_EQ(logs.job, "3fa");
  EXPECT_TRUE(logs.follow);
  EXPECT_THAT(logs.ranks, testing::Optional(ElementsAre(std::pair(1U, 1U), std::pair(4U, 5U))));
}

TEST_F(JobsCommandTest, SubcommandsRefuseWhatIsNotTheirs) {
  EXPECT_THAT(Mistake("dslaunch ps aux"), HasSubstr("write `dslaunch -- ps`"));
  EXPECT_THAT(Mistake("dslaunch wait"), HasSubstr("needs a job's id"));
  EXPECT_THAT(Mistake("dslaunch stop ''"), HasSubstr("needs a job's id"));
  EXPECT_THAT(Mistake("dslaunch stop a b"), HasSubstr(R"(does not take "b")"));
  EXPECT_THAT(Mistake("dslaunch status a -f"), HasSubstr(R"(does not take "-f")"));
  EXPECT_THAT(Mistake("dslaunch logs a --folow"), HasSubstr("did you mean --follow"));
  EXPECT_THAT(Mistake("dslaunch attach a --rank 1-2"), HasSubstr("must be one rank"));
  EXPECT_EQ(Job("dslaunch -- ps aux").setup.program().name(), "ps");
}

}  // namespace
}  // namespace dslaunch
