#include "worker/base/flags.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <vector>

#include "worker/base/errors.h"

namespace dslaunch::worker {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct Parsed : CommonOptions {
  std::optional<std::int64_t> max_steps;
  std::optional<double> rate;
  std::string size;
  std::vector<std::int64_t> widths;
  std::optional<std::filesystem::path> resume;
};

Parsed Parse(const std::vector<const char*>& arguments) {
  Parsed parsed;
  Flags flags("worker", "Does work.", parsed);
  flags.AddCount("-m,--max-steps", 1, parsed.max_steps, "How long");
  flags.AddNumber("--rate", 0, 1, parsed.rate, "How fast");
  flags.AddChoice("--size", {"small", "large"}, parsed.size, "How big");
  flags.AddCounts("--widths", 1, parsed.widths, "How wide");
  flags.AddOptionalPath("--resume", "DIR", parsed.resume, "From where");
  flags.Parse(arguments);
  return parsed;
}

auto IsRefused(const char* text) { return ThrowsMessage<UsageError>(HasSubstr(text)); }

TEST(Flags, UnderscoresStandForDashesInNamesButNotInValues) {
  const Parsed parsed = Parse({"--output_dir=a_b", "--max_steps", "7", "--data", "c_d"});
  EXPECT_EQ(parsed.output_dir, "a_b");
  EXPECT_EQ(parsed.max_steps, 7);
  EXPECT_EQ(parsed.data, "c_d");
}

TEST(Flags, DeepspeedsLocalRankIsAccepted) {
  EXPECT_EQ(Parse({"--local_rank=3", "--device", "cpu"}).device, DeviceRequest::kCpu);
}

TEST(Flags, TheLastOfARepeatedFlagWins) { EXPECT_EQ(Parse({"-m", "1", "-m", "2"}).max_steps, 2); }

TEST(Flags, NumbersAreDecimal) { EXPECT_EQ(Parse({"--seed", "010"}).seed, 10U); }

TEST(Flags, ABadValueIsNamedWithWhatIsAllowed) {
  EXPECT_THAT([] { Parse({"-m", "0"}); },
              IsRefused(R"(--max-steps must be a whole number from 1 to 1000000000, got "0")"));
  EXPECT_THAT([] { Parse({"--seed", "4294967296"}); }, IsRefused("from 0 to 4294967295"));
  EXPECT_THAT([] { Parse({"--seed", "1.5"}); }, IsRefused(R"(got "1.5")"));
  EXPECT_THAT([] { Parse({"--device", "gpu"}); }, IsRefused(R"(auto, cpu or cuda, got "gpu")"));
}

TEST(Flags, AnUnknownFlagIsNamedWithoutTheProgram) {
  EXPECT_THAT([] { Parse({"--epoch", "2"}); }, IsRefused("--epoch"));
  EXPECT_THAT([] { Parse({"--epoch", "2"}); }, testing::Not(IsRefused("worker:")));
}

TEST(Flags, NumbersAndChoicesAreChecked) {
  EXPECT_EQ(Parse({"--rate", "2e-4"}).rate, 2e-4);
  EXPECT_EQ(Parse({"--size", "large"}).size, "large");
  EXPECT_THAT([] { Parse({"--rate", "nan"}); }, IsRefused(R"(from 0 to 1, got "nan")"));
  EXPECT_THAT([] { Parse({"--size", "huge"}); }, IsRefused(R"(small, large, got "huge")"));
}

TEST(Flags, AListEndsAtTheNextFlag) {
  const Parsed parsed = Parse({"--widths", "2", "4", "-m", "1"});
  EXPECT_THAT(parsed.widths, testing::ElementsAre(2, 4));
  EXPECT_EQ(parsed.max_steps, 1);
}

TEST(Flags, AnOptionalPathMayBeLeftOut) {
  EXPECT_EQ(Parse({}).resume, std::nullopt);
  EXPECT_EQ(Parse({"--resume", "-m", "1"}).resume, "");
  EXPECT_EQ(Parse({"--resume"}).resume, "");
  EXPECT_EQ(Parse({"--resume", "here"}).resume, "here");
}

TEST(Flags, AnUnsetShellVariableIsNotTakenForNoData) {
  EXPECT_THAT([] { Parse({"--data", ""}); }, IsRefused("--data needs a path"));
  EXPECT_THAT([] { Parse({"--data=", "-m", "1"}); }, IsRefused("--data= needs a value"));
}

TEST(Flags, HelpListsTheWorkersOwnFlags) {
  EXPECT_THAT([] { Parse({"--help"}); }, ThrowsMessage<HelpRequest>(HasSubstr("--max-steps")));
}

TEST(Flags, APathArrivesUnchanged) {
  EXPECT_TRUE(rc::check([] {
    const std::string path =
        "/" + *rc::gen::container<std::string>(rc::gen::elementOf(std::string("a_-=, []\"'%\xE9")));
    const std::string joined = "--output_dir=" + path;
    const Parsed parsed = Parse({"--data", path.c_str(), joined.c_str()});
    RC_ASSERT(parsed.data.string() == path);
    RC_ASSERT(parsed.output_dir.string() == path);
  }));
}

TEST(TakeCommand, LooksPastTheFlagThatDeepspeedPutsFirst) {
  const std::vector words{"--local_rank=1", "evaluate", "--data", "x"};
  std::span<const char* const> rest(words);
  EXPECT_EQ(TakeCommand(rest), "evaluate");
  EXPECT_EQ(TakeCommand(rest), "");
  EXPECT_EQ(rest.size(), 2U);
}

}  // namespace
}  // namespace dslaunch::worker
