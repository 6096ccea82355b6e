#include "launcher/model/diagnosis/stacks.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace dslaunch {
namespace {

using Stack = v1::RankStack;
using testing::HasSubstr;
using testing::StartsWith;

void AddFrame(Stack& stack, const std::string& function, const std::string& file,
              std::uint32_t line) {
  v1::StackFrame& frame = *stack.add_frames();
  frame.set_function(function);
  frame.set_file(file);
  frame.set_line(line);
}

Stack Bare(Stack::State state) {
  Stack stack;
  stack.set_state(state);
  return stack;
}

Stack At(Stack::State state, std::uint32_t line) {
  Stack stack = Bare(state);
  AddFrame(stack, "train", "train.py", line);
  return stack;
}

Stack InCollective(std::uint32_t line = 10, const std::string& packages = "/site-packages") {
  Stack stack = Bare(Stack::BLOCKED);
  AddFrame(stack, "all_reduce", packages + "/torch/distributed/distributed_c10d.py", 7);
  AddFrame(stack, "train", "train.py", line);
  return stack;
}

/// Numbers the ranks in order.
Diagnosis Judge(std::vector<Stack> stacks, const std::vector<Rank>& unanswered = {},
                const std::vector<Rank>& finished = {}) {
  for (Rank rank = 0; rank < stacks.size(); ++rank) stacks[rank].set_rank(rank);
  return JudgeStacks({.stacks = stacks, .unanswered = unanswered, .finished = finished});
}

void ExpectNoOddRank(const Diagnosis& diagnosis, const std::string& why) {
  EXPECT_EQ(diagnosis.finding.OddRank(), std::nullopt);
  EXPECT_THAT(diagnosis.text, StartsWith("no single rank stands out: " + why));
}

TEST(Stacks, ShowsTheOddRankFirstAndEachStackOnce) {
  const Diagnosis diagnosis =
      Judge({InCollective(), At(Stack::SLEEPING, 9), InCollective(10, "/another/node")});
  EXPECT_EQ(diagnosis.finding.OddRank(), 1);
  EXPECT_EQ(diagnosis.text,
            "rank 1 is the odd one: it is sleeping in train (train.py:9), while ranks 0,2 wait in "
            "a collective\n"
            "rank 1: sleeping\n"
            "  at train (train.py:9)\n"
            "ranks 0,2: blocked\n"
            "  at all_reduce (/site-packages/torch/distributed/distributed_c10d.py:7)\n"
            "  at train (train.py:10)");
}

TEST(Stacks, FindsTheOddOneOfTwo) {
  for (const auto state :
       {Stack::SLEEPING, Stack::RUNNING, Stack::STOPPED, Stack::BLOCKED, Stack::UNINTERRUPTIBLE}) {
    EXPECT_EQ(Judge({At(state, 9), InCollective()}).finding.OddRank(), 0) << state;
  }
}

TEST(Stacks, ARankStoppedInsideTheCollectiveIsOdd) {
  Stack stopped = InCollective();
  stopped.set_state(Stack::STOPPED);
  EXPECT_EQ(Judge({InCollective(), stopped}).finding.OddRank(), 1);
  ExpectNoOddRank(Judge({stopped, InCollective(), stopped}), "ranks 0,2 are stopped");
}

TEST(Stacks, StatesAloneCanNameARank) {
  EXPECT_EQ(Judge({Bare(Stack::BLOCKED), Bare(Stack::RUNNING)}).finding.OddRank(), 1);
  ExpectNoOddRank(Judge({Bare(Stack::BLOCKED), Bare(Stack::BLOCKED)}), "all are blocked");
  ExpectNoOddRank(Judge({InCollective(), Bare(Stack::BLOCKED)}), "rank 1 gave no stack");
}

TEST(Stacks, RanksThatWaitForAGpuSpinAtOneLine) {
  Stack waiting = At(Stack::RUNNING, 20);
  waiting.set_uses_gpu(true);
  EXPECT_EQ(Judge({waiting, waiting, At(Stack::BLOCKED, 5), waiting}).finding.OddRank(), 2);
  EXPECT_EQ(Judge({waiting, At(Stack::SLEEPING, 5)}).finding.OddRank(), 1);
  EXPECT_EQ(Judge({waiting, At(Stack::UNINTERRUPTIBLE, 5)}).finding.OddRank(), 1);
  ExpectNoOddRank(Judge({waiting, At(Stack::BLOCKED, 5)}), "they are at different places");
}

TEST(Stacks, ARankInAnotherCollectiveIsOddOnlyAgainstAMajority) {
  EXPECT_EQ(Judge({InCollective(), InCollective(30), InCollective()}).finding.OddRank(), 1);
  ExpectNoOddRank(Judge({InCollective(), InCollective(30)}), "all wait in collectives, but not");
}

TEST(Stacks, TheOnlyRankThatWaitsIsNotBlamed) {
  const Stack absent = At(Stack::SLEEPING, 9);
  ExpectNoOddRank(Judge({InCollective(), absent, absent}), "ranks 1-2 are elsewhere");
}

TEST(Stacks, SaysWhenAllAreAlike) {
  ExpectNoOddRank(Judge({InCollective(), InCollective()}), "all wait in the same collective");
  ExpectNoOddRank(Judge({At(Stack::SLEEPING, 3), At(Stack::SLEEPING, 3)}),
                  "all are sleeping in train (train.py:3)");
  ExpectNoOddRank(Judge({At(Stack::RUNNING, 3)}), "rank 0 is the only one");
  ExpectNoOddRank(Judge({}), "none is running");
}

TEST(Stacks, ASilentNodeIsASuspect) {
  EXPECT_EQ(Judge({InCollective()}, {1}).finding.OddRank(), 1);
  ExpectNoOddRank(Judge({InCollective()}, {1, 2}), "no answer came for ranks 1-2");
  EXPECT_THAT(Judge({InCollective(), At(Stack::SLEEPING, 9)}, {2}).text,
              HasSubstr("\nrank 2: no answer"));
}

TEST(Stacks, ARankThatHasExitedIsOddOnlyIfTheRestWaitForIt) {
  EXPECT_THAT(Judge({InCollective(), InCollective()}, {}, {2}).text,
              StartsWith("rank 2 is the odd one: it has already exited, while ranks 0-1 wait in"));
  ExpectNoOddRank(Judge({InCollective()}, {}, {1, 2}), "ranks 1-2 have already exited");
  EXPECT_EQ(Judge({InCollective(), At(Stack::SLEEPING, 9)}, {}, {2}).finding.OddRank(), 1);

  const Diagnosis saving = Judge({At(Stack::RUNNING, 3)}, {}, {1});
  ExpectNoOddRank(saving, "rank 0 is the only one");
  EXPECT_THAT(saving.text, testing::EndsWith("\nrank 1: exited with code 0"));
}

TEST(Stacks, ARankThatDestroysItsGroupAloneIsOdd) {
  Stack leaving = InCollective(40);
  leaving.mutable_frames(0)->set_function("destroy_process_group");
  EXPECT_THAT(Judge({InCollective(), leaving}).text,
              StartsWith("rank 1 is the odd one: it has called destroy_process_group() in train"));
  EXPECT_EQ(Judge({At(Stack::BLOCKED, 9), leaving}).finding.OddRank(), 0);
  EXPECT_EQ(Judge({leaving, InCollective(), leaving}).finding.OddRank(), 1);
}

TEST(Stacks, TextStaysShortForAHugeJob) {
  std::vector<Stack> stacks;
  stacks.reserve(16000);
  for (std::uint32_t i = 0; i < 16000; ++i) stacks.push_back(At(Stack::RUNNING, i % 500));
  const Diagnosis diagnosis = Judge(stacks);
  EXPECT_THAT(diagnosis.text, HasSubstr("484 other stacks, not shown"));
  EXPECT_LT(diagnosis.text.size(), 8000);
}

TEST(Stacks, TheOrderOfAnswersDoesNotMatter) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](unsigned limit) { return static_cast<unsigned>(random() % limit); };
    std::vector<Stack> stacks;
    for (Rank rank = below(7); rank-- > 0;) {
      const auto state = static_cast<Stack::State>(below(Stack::State_ARRAYSIZE));
      const std::array kinds = {Bare(state), At(state, below(2)), InCollective(below(2))};
      stacks.emplace_back(kinds.at(below(3))).set_rank(rank);
    }
    const Diagnosis diagnosis = JudgeStacks({.stacks = stacks});
    std::ranges::shuffle(stacks, random);
    EXPECT_EQ(JudgeStacks({.stacks = stacks}).text, diagnosis.text);
    EXPECT_EQ(diagnosis.finding.OddRank().has_value(), diagnosis.text.starts_with("rank "))
        << diagnosis.text;
  }
}

}  // namespace
}  // namespace dslaunch
