#include "launcher/command/flags/job_file.h"

#include <rapidcheck.h>

#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class JobFile : public CommandLineTest {
 protected:
  [[nodiscard]] std::string MistakeIn(const std::string& text) const {
    Write("job.toml", text);
    return Mistake("dslaunch --job-file job.toml x");
  }

  [[nodiscard]] JobDescription Rerun(const JobDescription& earlier,
                                     const std::string& words) const {
    const auto command = std::get<RerunCommand>(Parse("dslaunch rerun " + words));
    return std::get<RunCommand>(ParseRerun(command, earlier.recipe, folder, environment)).job;
  }

  static std::string Variable(const JobDescription& job, const std::string& name) {
    std::string value = "unset";
    for (const v1::Variable& variable : job.setup.variables()) {
      if (variable.name() == name) value = variable.value();
    }
    return value;
  }
};

constexpr const char* kWholeFile = R"(# A comment.
schema = 1
name = "llama"
nproc_per_node = 2
max-restarts = 3
timeout = 1.5
detach = true
dedup = false
on-event = ["one", "two"]
command = """
  train.py --lr 3e-4
  --note 'two words'"""

[env]
A = "b c"
SEED = 7
)";

TEST_F(JobFile, StandsForFlagsAndTheCommand) {
  Write("job.toml", kWholeFile);
  const JobDescription job = Job("dslaunch --job-file job.toml");
  EXPECT_EQ(job.name, "llama");
  EXPECT_EQ(job.max_restarts, 3);
  EXPECT_EQ(job.timeouts.job, Duration(1500));
  EXPECT_TRUE(job.detach && !job.output.dedup);
  EXPECT_THAT(job.hooks.commands, ElementsAre("one", "two"));
  EXPECT_THAT(job.PrintableCommand(),
              ElementsAre("train.py", "--lr", "3e-4", "--note", "two words"));
  EXPECT_EQ(Variable(job, "A") + Variable(job, "SEED"), "b c7");
  EXPECT_THAT(job.notices, testing::IsEmpty());
}

TEST_F(JobFile, TakesWhatPeoplePaste) {
  Write("job.toml",
        "command = '''x \\\n  --a '$b#'\n'''\ntimeout = 01:30:00\nlog-dir = '~/logs'\n"
        "on-event = 'c'\nevents = ['failure', 'end']\nenv.A = true");
  const JobDescription job = Job("dslaunch --job-file job.toml");
  EXPECT_THAT(job.PrintableCommand(), ElementsAre("x", "--a", "$b#"));
  EXPECT_EQ(job.timeouts.job, std::chrono::minutes(90));
  EXPECT_TRUE(job.output.log_dir.is_absolute());
  EXPECT_THAT(job.hooks.events, ElementsAre("failure", "end"));
  EXPECT_EQ(Variable(job, "A"), "true");
  EXPECT_THAT(MistakeIn("command = 'x > log'"), HasSubstr(R"(job.toml:1: command has ">")"));
  EXPECT_THAT(MistakeIn("command = 'x # note'"), HasSubstr(R"(command has "#")"));
}

TEST_F(JobFile, TheCommandLineWinsOnEitherSide) {
  Write("job.toml", kWholeFile);
  const JobDescription job =
      Job("dslaunch --max-restarts 0 --job-file job.toml --env A=z --without detach -- --lr 1");
  EXPECT_EQ(job.max_restarts, 0);
  EXPECT_EQ(Variable(job, "A"), "z");
  EXPECT_FALSE(job.detach);
  EXPECT_EQ(job.PrintableCommand().size(), 7);
  EXPECT_THAT(Job("dslaunch --job-file job.toml other.py").PrintableCommand(),
              ElementsAre("other.py"));
}

TEST_F(JobFile, AMistakeSaysWhereItIs) {
  EXPECT_THAT(MistakeIn("\nmax-restart = 3"),
              HasSubstr(R"(job.toml:2: unknown key "max-restart"; did you mean max-restarts?)"));
  EXPECT_THAT(MistakeIn("\nmax-restarts = 'many'"),
              HasSubstr("--max-restarts (job.toml:2) must be"));
  EXPECT_THAT(MistakeIn("detach = 'no'"), HasSubstr("job.toml:1: detach takes true or false"));
  EXPECT_THAT(MistakeIn("hostfile: hosts"), HasSubstr("job.toml:1:9: "));
  EXPECT_THAT(MistakeIn("café = 1"), HasSubstr("job.toml:1:4: "));
  EXPECT_THAT(MistakeIn("name = имя"), HasSubstr("job.toml:1:8: "));
  EXPECT_THAT(MistakeIn("command = ['a', 3.10]"), HasSubstr("in quotes, to keep it as written"));
  EXPECT_THAT(MistakeIn("[env]\nA = 1\ndetach = true"),
              HasSubstr("job.toml:3: the flag detach is under [env]"));
  EXPECT_THAT(MistakeIn("max-restarts = 1\nmax_restarts = 2"), HasSubstr("given twice"));
  EXPECT_THAT(MistakeIn("job-file = 'job.toml'"), HasSubstr("only for the command line"));
  EXPECT_THAT(MistakeIn("schema = 2"), HasSubstr("only schema = 1"));
  EXPECT_THAT(MistakeIn("a = " + std::string(100'000, '[')), HasSubstr("depth"));
  EXPECT_THAT(MistakeIn(std::string(2 << 20, '#')), HasSubstr("limit of 1 MiB"));
  std::string deep;
  for (int level = 0; level < 100'000; ++level) deep += "a.";
  EXPECT_THAT(MistakeIn(deep + "a = 1"), HasSubstr("more than 1000 dots"));
}

TEST_F(JobFile, ItsReportIsReplacedEvenAfterAMistake) {
  Write("job.toml", "report = 'r.json'\nmax-restarts = 'many'");
  EXPECT_EQ(FindReportFiles(Words("dslaunch --job-file job.toml x")).report_file, "r.json");
}

TEST_F(JobFile, AnyTextGivesFlagsOrAUsageError) {
  const std::vector<std::string> pieces = {
      "name", "env", "command", "detach", " = ", "\n",   "\r\n", "\"", "'",    "[", "]",
      "{",    "}",   ",",       "1",      ".",   "true", "\\",   "#",  "\xff", "é"};
  EXPECT_TRUE(rc::check([&] {
    std::string text;
    for (const auto& piece :
         *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces))) {
      try {
        for (const auto& [flag, setting] : ParseJobFile(text += piece, "f").flags) {
          RC_ASSERT(setting.source.starts_with("--"));
        }
      } catch (const UsageError& error) {
        RC_ASSERT(std::string_view(error.what()).starts_with("f:"));
      }
    }
  }));
}

TEST_F(JobFile, ARerunIsTheSameJobWithOverrides) {
  const JobDescription first =
      Job("torchrun --nproc 2 --max-restarts 1 --env A=1 --detach x --lr 1");
  const JobDescription again =
      Rerun(first, "--env B=2 last --max-restarts 5 --without detach -- --lr 2");
  EXPECT_EQ(again.setup.dialect(), v1::DIALECT_TORCHRUN);
  EXPECT_EQ(again.max_restarts, 5);
  EXPECT_FALSE(again.detach);
  EXPECT_EQ(Variable(again, "A") + Variable(again, "B"), "12");
  EXPECT_THAT(again.PrintableCommand(), ElementsAre("x", "--lr", "1", "--lr", "2"));
  EXPECT_EQ(Rerun(again, "last").recipe.flags, again.recipe.flags);
}

TEST_F(JobFile, ARerunNeverPassesARedactedSecretOn) {
  const JobDescription with_variable = Job("dslaunch --env HF_TOKEN=hunter2 x");
  EXPECT_THAT([&] { return Rerun(with_variable, "last"); }, IsRefusedWith("export HF_TOKEN"));
  EXPECT_EQ(Variable(Rerun(with_variable, "last --env HF_TOKEN=new"), "HF_TOKEN"), "new");
  environment["HF_TOKEN"] = "mine";
  EXPECT_EQ(Variable(Rerun(with_variable, "last"), "HF_TOKEN"), "mine");

  const JobDescription harmless = Job("dslaunch x --eos_token '</s>' data.label_key=label");
  EXPECT_THAT(Rerun(harmless, "last").setup.program().arguments(),
              ElementsAre("--eos_token", "</s>", "data.label_key=label"));
  const JobDescription with_hook = Job("dslaunch --on-event 'curl https://a/hooks/Xk29' x");
  EXPECT_THAT([&] { return Rerun(with_hook, "last"); }, IsRefusedWith("'curl <redacted>'"));

  const JobDescription with_argument = Job("dslaunch x --api-key hunter2");
  EXPECT_THAT([&] { return Rerun(with_argument, "last"); }, IsRefusedWith("write it out"));
  EXPECT_EQ(Rerun(with_argument, "last x --api-key new").setup.program().arguments(1), "new");
}

TEST_F(JobFile, ARerunNamesTheVariablesThatHaveChanged) {
  environment = {
      {"CUDA_VISIBLE_DEVICES", "0"}, {"NCCL_DEBUG", "INFO"}, {"EDITOR", "vi"}, {"SEED", "1"}};
  const JobDescription first = Job("dslaunch --env SEED x");
  environment = {{"CUDA_VISIBLE_DEVICES", "1"},
                 {"NCCL_DEBUG", "INFO"},
                 {"OMP_NUM_THREADS", "2"},
                 {"SEED", "2"}};
  EXPECT_THAT(Rerun(first, "last").notices,
              ElementsAre(testing::EndsWith(": CUDA_VISIBLE_DEVICES, OMP_NUM_THREADS, SEED")));
}

}  // namespace
}  // namespace dslaunch
