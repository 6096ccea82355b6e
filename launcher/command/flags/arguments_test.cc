#include "launcher/command/flags/arguments.h"

#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Arguments Read(const std::string& line, std::optional<Owner> peer = std::nullopt) {
  Arguments arguments(ParseWords({"", line}), FlagScope::kJob, peer);
  arguments.Validate();
  return arguments;
}

std::string Mistake(const std::string& line) {
  try {
    Read(line);
  } catch (const UsageError& error) {
    return error.what();
  }
  return "";
}

TEST(Arguments, ReadsEveryFormThatArgparseDoes) {
  for (const char* line : {"--hostfile h", "--hostfile=h", "--hostf h", "-H h", "-Hh", "-H=h",
                           "-qHh", "-qH h", "-H other -H h"}) {
    EXPECT_EQ(Read(line).Peek("hostfile")->text, "h") << line;
  }
  for (const char* line : {"--num_gpus 2", "--num-gpus 2", "--num_gpu 2", "--num_accel=2"}) {
    EXPECT_EQ(Read(line).Peek("num-gpus")->text, "2") << line;
  }
}

TEST(Arguments, StopsAtTheProgram) {
  const Arguments arguments = Read("-q train.py --num_gpus 2 -- '' --nonsense");
  EXPECT_FALSE(arguments.Has("num-gpus"));
  EXPECT_THAT(arguments.Operands(),
              ElementsAre("train.py", "--num_gpus", "2", "--", "", "--nonsense"));
  EXPECT_THAT(Read("-- --quiet x").Operands(), ElementsAre("--quiet", "x"));
}

TEST(Arguments, OurFlagsAreSpelledInFullAndSpoilNoPrefix) {
  EXPECT_EQ(Mistake("--timest"), R"(unknown flag "--timest"; did you mean --timestamps?)");
  EXPECT_TRUE(Read("--re 3").Has("redirects"));  // Although there is --report.
  for (const Flag& ours : AllFlags()) {
    if (ours.owner != Owner::kOurs || ours.Scope() != FlagScope::kJob) continue;
    for (const Flag& other : AllFlags()) {
      EXPECT_FALSE(other.owner != Owner::kOurs && other.name.starts_with(ours.name)) << ours.name;
    }
  }
}

TEST(Arguments, TheDialectSettlesAPrefixThatBothPeersHave) {
  EXPECT_EQ(Mistake("--s"),
            "--s is ambiguous: write --standalone, --ssh_port, --start-method, --shutdown-timeout, "
            "--signals-to-handle or --save_pid");
  EXPECT_TRUE(Read("--v x", Owner::kDeepSpeed).Has("venv-script"));
  EXPECT_TRUE(Read("--v", Owner::kTorchrun).Has("virtual-local-rank"));
  EXPECT_TRUE(Read("--compat torchrun --v", Owner::kDeepSpeed).Has("virtual-local-rank"));
}

TEST(Arguments, MistakesSayWhatToDo) {
  EXPECT_EQ(Mistake("--num_gups 2"), R"(unknown flag "--num_gups"; did you mean --num_gpus?)");
  EXPECT_EQ(Mistake("-np 2"), R"(unknown flag "-np"; did you mean --nproc-per-node?)");
  EXPECT_EQ(Mistake("-tee 3"), R"(unknown flag "-tee"; did you mean --tee?)");
  EXPECT_EQ(Mistake("--epochs 2 x"),
            R"(unknown flag "--epochs"; --help lists the flags, and the program's own go after )"
            "its name");
  EXPECT_EQ(Mistake("--report --quiet x"), "--report needs a value: --report FILE");
  EXPECT_EQ(Mistake("--dedup=1"), R"(--dedup takes no value, got "1")");
  EXPECT_EQ(Mistake("--hostfile '' x"),
            "--hostfile was given an empty value; write --hostfile FILE");
  EXPECT_EQ(Mistake("--compat mpi"), R"(--compat must be deepspeed or torchrun, got "mpi")");
}

TEST(Arguments, APeersOwnDefaultMeansNotGiven) {
  EXPECT_THAT(Read("--num_gpus -1 --node_rank=-1 --include '' --enable_each_rank_log None "
                   "--autotuning= --event-log-handler null")
                  .Finish(),
              IsEmpty());
}

TEST(Arguments, LauncherArgsMayLookLikeFlags) {
  EXPECT_EQ(Read("--launcher_args --quiet x").Peek("launcher-args")->text, "--quiet");
}

TEST(Arguments, PetVariablesAreDefaults) {
  Arguments arguments = Read("--nnodes 2 --event-log-handler null");
  arguments.AddDefaults({{"PET_NNODES", "3"},
                         {"PET_EVENT_LOG_HANDLER", "console"},
                         {"PET_NODE_RANK", "1"},
                         {"PET_STANDALONE", "0"},
                         {"PET_NO_PYTHON", "1"},
                         {"PET_NUM_GPUS", "4"}});
  EXPECT_EQ(arguments.Peek("nnodes")->text, "2");
  EXPECT_EQ(arguments.Peek("node-rank")->source, "PET_NODE_RANK");
  EXPECT_TRUE(arguments.Has("no-python"));
  for (const char* name : {"standalone", "num-gpus", "event-log-handler"}) {
    EXPECT_FALSE(arguments.Has(name)) << name;
  }
  EXPECT_THAT([] { Read("").AddDefaults({{"PET_MODULE", "yes"}}); },
              IsRefusedWith(R"(PET_MODULE must be 1 or 0, got "yes")"));
}

TEST(Arguments, WhatNobodyTookIsSaidOnce) {
  Arguments arguments = Read("--monitor-interval 1 --monitor-interval 2 --ssh_port 22 --dedup");
  arguments.Take("dedup");
  EXPECT_THAT(
      arguments.Finish(),
      ElementsAre("--monitor-interval has no effect: exits are seen at once, without polling",
                  "--ssh_port has no effect: it applies only with nodes started by ssh"));
}

TEST(Flags, NamesAndLettersAreUniqueInTheirScope) {
  for (const Flag& flag : AllFlags()) {
    EXPECT_EQ(FindFlag(flag.name, flag.Scope()), &flag) << flag.name;
    if (flag.letter != 0) {
      EXPECT_EQ(FindFlag(flag.letter, flag.Scope()), &flag) << flag.name;
    }
  }
}

}  // namespace
}  // namespace dslaunch
