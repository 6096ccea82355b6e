#include <rapidcheck.h>

#include "launcher/base/redaction.h"
#include "launcher/base/text.h"
#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

using Properties = CommandLineTest;
using Strings = std::vector<std::string>;

/// Any text that a process can be given.
rc::Gen<std::string> AnyWord() { return rc::gen::container<std::string>(rc::gen::nonZero<char>()); }

rc::Gen<std::string> TextOf(const std::string& letters) {
  return rc::gen::container<std::string>(rc::gen::elementOf(letters));
}

TEST_F(Properties, TheProgramsArgumentsAreNeverTouched) {
  EXPECT_TRUE(rc::check([this] {
    const auto flag = rc::gen::element<std::string>("--help", "--", "--num_gpus", "-q", "");
    const Strings words = *rc::gen::container<Strings>(rc::gen::oneOf(AnyWord(), flag));
    Strings argv = {"dslaunch", "--num_gpus", "2", "x"};
    argv.insert(argv.end(), words.begin(), words.end());
    const JobDescription job = std::get<RunCommand>(ParseCommandLine(argv, environment)).job;
    RC_ASSERT(std::ranges::equal(job.SetupFor(0, false).program().arguments(), words));
  }));
}

TEST_F(Properties, AnyFlagsGiveAJobOrAUsageError) {
  Write("hosts", "a slots=2\nb\n");
  const Strings values = {"0", "1", "2", "-1", "1:3", "a", "a:1", "hosts", "c10d", "local", "gpu"};
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 30; ++round) {
      Strings argv = {*rc::gen::element<std::string>("dslaunch", "deepspeed", "torchrun")};
      for (int count = *rc::gen::inRange(0, 6); count > 0; --count) {
        const auto index =
            rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, AllFlags().size()));
        const Flag& flag = AllFlags()[*index];
        argv.push_back(Spelling(flag));
        if (flag.IsSwitch()) continue;
        argv.push_back(*rc::gen::weightedOneOf<std::string>(
            {{6, rc::gen::elementOf(values)}, {1, TextOf("01-:,=[]@.s'")}, {1, AnyWord()}}));
      }
      argv.emplace_back("x");
      std::ignore = FindReportFiles(argv);
      try {
        const Command command = ParseCommandLine(argv, environment);
        const auto* run = std::get_if<RunCommand>(&command);
        if (run != nullptr) RC_ASSERT(!run->job.hosts.empty());
      } catch (const UsageError& error) {
        RC_ASSERT(!std::string_view(error.what()).empty());
      }
    }
  }));
}

TEST_F(Properties, ParseWordsUndoesShellJoin) {
  EXPECT_TRUE(rc::check([] {
    const Strings words =
        *rc::gen::container<Strings>(rc::gen::oneOf(AnyWord(), TextOf("'\"\\ a")));
    RC_ASSERT(ParseWords({"", ShellJoin(words)}) == words);
  }));
}

TEST_F(Properties, UnitsAddUp) {
  EXPECT_TRUE(rc::check([](std::uint8_t hours, std::uint8_t minutes, std::uint16_t milliseconds) {
    const std::string text = std::to_string(hours) + "h" + std::to_string(minutes) + "m" +
                             std::to_string(milliseconds) + "ms";
    RC_ASSERT(ParseDuration({"", text}).count() ==
              (((hours * 60L) + minutes) * 60000) + milliseconds);
  }));
}

TEST_F(Properties, ParseRankRangesUndoesFormatRanks) {
  EXPECT_TRUE(rc::check([] {
    const auto chosen = *rc::gen::nonEmpty<std::set<std::uint8_t>>();
    const std::vector<Rank> ranks(chosen.begin(), chosen.end());
    std::vector<Rank> parsed;
    for (const auto& [first, last] : ParseRankRanges({"", FormatRanks(ranks)})) {
      for (Rank rank = first; rank <= last; ++rank) parsed.push_back(rank);
    }
    RC_ASSERT(parsed == ranks);
  }));
}

TEST_F(Properties, NoSecretSurvivesWhateverIsAroundIt) {
  EXPECT_TRUE(rc::check([] {
    const std::string secret = *TextOf("ab\"' =:,;/@\\") + "Z" + *AnyWord();
    const std::string other = *TextOf("ab\"' =:,;/@\\");
    for (const std::string& word :
         RedactCommand(Strings{other, "--token", secret, "--api_key=" + secret, "key" + other})) {
      RC_ASSERT(word.find('Z') == std::string::npos);
    }
  }));
}

}  // namespace
}  // namespace dslaunch
