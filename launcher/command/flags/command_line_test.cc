#include "launcher/command/flags/command_line.h"

#include "launcher/command/flags/flag_lookup.h"
#include "launcher/command/flags/test_support.h"
#include "launcher/model/placement/env_file.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Pair;
using testing::StartsWith;

std::vector<std::string> VariablesOf(const v1::NodeSetup& setup) {
  std::vector<std::string> lines;
  for (const auto& variable : setup.variables()) {
    lines.push_back(variable.name() + "=" + variable.value());
  }
  return lines;
}

TEST_F(CommandLineTest, ASubcommandCountsOnlyAsTheFirstWord) {
  EXPECT_TRUE(std::holds_alternative<AgentCommand>(Parse("dslaunch agent")));
  EXPECT_TRUE(std::holds_alternative<CheckCommand>(Parse("dslaunch check")));
  EXPECT_EQ(Job("dslaunch -q check").setup.program().name(), "check");
  EXPECT_EQ(Job("dslaunch -- daemon").setup.program().name(), "daemon");
  EXPECT_THAT(Mistake("dslaunch keygen x"), HasSubstr("`dslaunch -- keygen`"));
  EXPECT_THAT(Mistake("dslaunch -q"), StartsWith("no program to run"));
}

TEST_F(CommandLineTest, WordsFromOtherToolsDoWhatWasMeant) {
  const auto text = [&](const char* line) { return std::get<PrintCommand>(Parse(line)).text; };
  const auto verb = [&](const char* line) { return std::get<JobsCommand>(Parse(line)).verb; };
  EXPECT_EQ(verb("dslaunch kill 1a"), JobsCommand::Verb::kStop);
  EXPECT_EQ(verb("dslaunch cancel 1a"), JobsCommand::Verb::kStop);
  EXPECT_EQ(verb("dslaunch list --all"), JobsCommand::Verb::kPs);
  EXPECT_EQ(text("dslaunch help"), text("dslaunch --help"));
  EXPECT_EQ(text("dslaunch help kill"), text("dslaunch stop --help"));
  EXPECT_EQ(text("dslaunch version"), text("dslaunch --version"));
  EXPECT_EQ(Job("dslaunch run --timeout 1 check").setup.program().name(), "check");
  EXPECT_EQ(FindReportFiles(Words("dslaunch run --report r --nonsense x")).report_file, "r");
  EXPECT_THAT(Mistake("dslaunch kill"), HasSubstr("`dslaunch -- kill`"));
}

TEST_F(CommandLineTest, AUsersOwnProgramOfSuchANameStillRuns) {
  EXPECT_EQ(Job("dslaunch -- kill 1").setup.program().name(), "kill");
  EXPECT_EQ(Job("torchrun list").setup.program().name(), "list");
  std::filesystem::create_symlink("/bin/true", "run");
  EXPECT_EQ(Job("dslaunch run x.py").setup.program().name(), "run");
}

TEST_F(CommandLineTest, TheKeyComesFromTheFlagOrTheVariable) {
  environment["DSLAUNCH_KEY_FILE"] = "inherited";
  const auto keygen = std::get<KeygenCommand>(Parse("dslaunch keygen --force"));
  EXPECT_EQ(keygen.key_file, "inherited");
  EXPECT_TRUE(keygen.force);
  const auto daemon =
      std::get<DaemonCommand>(Parse("dslaunch daemon --key_file k --listen [::1]:9"));
  EXPECT_EQ(daemon.key_file, "k");
  EXPECT_EQ(daemon.listen_address, "::1");
  EXPECT_EQ(daemon.port, 9);
  EXPECT_EQ(Job("dslaunch --nnodes 2 x").key_file, "inherited");
}

TEST_F(CommandLineTest, TheProgramsNameSelectsTheDialectAndCompatOverridesIt) {
  EXPECT_FALSE(Job("/bin/dslaunch x").setup.program().pass_local_rank());
  EXPECT_TRUE(Job("/compat/ds x").setup.program().pass_local_rank());
  EXPECT_FALSE(Job("deepspeed --no_local_rank x").setup.program().pass_local_rank());
  EXPECT_EQ(Job("torchrun x").output.layout, LogLayout::kTorchrun);
  EXPECT_EQ(Job("torchrun --compat deepspeed x").setup.dialect(), v1::DIALECT_DEEPSPEED);
}

TEST_F(CommandLineTest, InADialectAPlainFileIsAPythonScript) {
  Write("train", "print(1)");
  EXPECT_EQ(Job("torchrun train").setup.program().kind(), v1::Program::PYTHON_SCRIPT);
  EXPECT_EQ(Job("dslaunch train").setup.program().kind(), v1::Program::BY_NAME);
  EXPECT_EQ(Job("torchrun --no-python train").setup.program().kind(), v1::Program::EXECUTABLE);
  EXPECT_EQ(Job("dslaunch -m train").setup.program().kind(), v1::Program::PYTHON_MODULE);
}

TEST_F(CommandLineTest, OtherNodesGetTrainingVariablesButNoDeviceOrRank) {
  environment = {{"PATH", "/p"},
                 {"NCCL_DEBUG", "INFO"},
                 {"RANK", "3"},
                 {"MINE", "$kept"},
                 {"CUDA_VISIBLE_DEVICES", "4"},
                 {"SSH_AUTH_SOCK", "/s"},
                 {"TORCHELASTIC_USE_AGENT_STORE", "True"}};
  const JobDescription job = Job("dslaunch --env MINE --env NCCL_DEBUG=a=b --env UNSET x");
  EXPECT_THAT(VariablesOf(job.SetupFor(0, false)),
              ElementsAre("NCCL_DEBUG=INFO", "PATH=/p", "MINE=$kept", "NCCL_DEBUG=a=b"));
  EXPECT_EQ(job.SetupFor(0, false).working_directory(), folder);
  EXPECT_THAT(VariablesOf(job.SetupFor(0, true)), ElementsAre("MINE=$kept", "NCCL_DEBUG=a=b"));
  EXPECT_THAT(job.notices, ElementsAre("--env UNSET has no effect: it is not set here"));
}

TEST_F(CommandLineTest, TheWorkingDirectoryKeepsTheNameThatTheUserKnows) {
  std::filesystem::create_directory_symlink(".", "link");
  environment["PWD"] = folder / "link";
  EXPECT_EQ(Job("dslaunch x").working_directory, folder / "link");
  environment["PWD"] = "/";
  EXPECT_EQ(Job("dslaunch x").working_directory, folder);
}

TEST_F(CommandLineTest, TheWorkersSettingsTravelButNotWhatDescribesThisMachine) {
  environment = {{"DSLAUNCH_COLLECTIVE_TIMEOUT", "7200"},
                 {"DSLAUNCH_JOBS_DIR", "/j"},
                 {"DSLAUNCH_KEY_FILE", "/k"},
                 {"DSLAUNCH_SOCKET", "/s"}};
  EXPECT_THAT(VariablesOf(Job("dslaunch x").SetupFor(0, false)),
              ElementsAre("DSLAUNCH_COLLECTIVE_TIMEOUT=7200"));
}

TEST_F(CommandLineTest, OnOtherNodesTooTheEnvironmentBeatsTheEnvFile) {
  Write(".deepspeed_env", "A=old\nB=/x:$B\nC=file\nHOME=/old\nEMPTY=old\nSAME=1\n");
  environment = {{"A", "new"}, {"B", "/y"}, {"HOME", folder}, {"EMPTY", ""}, {"SAME", "1"}};
  const JobDescription job = Job("dslaunch x");
  Environment node = {{"HOME", "/there"}};
  ApplyVariables(job.SetupFor(0, false), node);
  EXPECT_EQ(node, (Environment{{"A", "new"},
                               {"B", "/x:/y"},
                               {"C", "file"},
                               {"EMPTY", ""},
                               {"HOME", "/there"},
                               {"SAME", "1"}}));
  EXPECT_THAT(job.notices,
              ElementsAre("read variables from " + folder.native() +
                          "/.deepspeed_env; your environment wins for A, EMPTY, HOME"));
}

TEST_F(CommandLineTest, EnvFilesAreReadFromHomeThenHereAndLeaveWhatFlagsSet) {
  Write("home/.deepspeed_env", "A=home\n");
  Write(".deepspeed_env", "A=here\nRANK=0\n");
  Write("hosts", "a slots=1\nb slots=1\n");
  environment["HOME"] = folder / "home";
  const JobDescription job = Job("dslaunch x");
  EXPECT_THAT(VariablesOf(job.setup), ElementsAre("A=home", "A=here"));
  EXPECT_THAT(job.notices,
              ElementsAre(testing::EndsWith(" and .deepspeed_env; flags decide RANK")));
  EXPECT_THAT(VariablesOf(Job("dslaunch --env A=flag x").setup), ElementsAre("A=flag"));
  EXPECT_THAT(VariablesOf(Job("torchrun x").setup), IsEmpty());

  environment["HOME"] = folder;
  EXPECT_THAT(VariablesOf(Job("deepspeed -H hosts x").setup),
              ElementsAre("PYTHONPATH=" + folder.native(), "A=here"));
  environment["DS_ENV_FILE"] = "missing";
  EXPECT_THAT(Mistake("dslaunch x"), StartsWith(R"(DS_ENV_FILE names "missing")"));
}

TEST_F(CommandLineTest, OutputFlagsReachTheirOptions) {
  const OutputOptions output =
      Job("dslaunch --show-ranks 0,2-3 --dedup --timestamps --log-format json --no-tag -q -r 1 "
          "--tee 0:3,1:2 --local-ranks-filter 2,0-2 --duplicate-stdout-filters a,,b,c --log-dir d "
          "x")
          .output;
  EXPECT_THAT(*output.shown_ranks, ElementsAre(Pair(0, 0), Pair(2, 3)));
  EXPECT_THAT(*output.shown_local_ranks, ElementsAre(0, 1, 2));
  EXPECT_TRUE(output.dedup && output.timestamps && output.json && !output.tag);
  EXPECT_EQ(output.level, LogLevel::kError);
  EXPECT_EQ(output.redirects.all_ranks, 1);
  EXPECT_THAT(output.tee.by_local_rank, ElementsAre(Pair(0, 3), Pair(1, 2)));
  EXPECT_THAT(output.stdout_filters, ElementsAre("a,b", "c"));
  EXPECT_EQ(output.log_dir, "d");
}

TEST_F(CommandLineTest, EndingsAreConfigured) {
  environment["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = "7";
  const JobDescription job =
      Job("dslaunch --timeout 2h --heartbeat-timeout 0.5 --signals-to-handle SIGUSR1,SIGTERM x");
  EXPECT_EQ(job.timeouts.job, 2h);
  EXPECT_EQ(job.timeouts.heartbeat, 500ms);
  EXPECT_EQ(job.timeouts.shutdown, 7s);
  EXPECT_THAT(job.stop_signals, ElementsAre(SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1));
  EXPECT_EQ(Job("dslaunch --shutdown-timeout 0 x").timeouts.shutdown, 0s);
  EXPECT_THAT(Mistake("dslaunch --signals-to-handle SIGKILL x"), HasSubstr(R"(got "SIGKILL")"));
}

TEST_F(CommandLineTest, ARankThatTheJobLacksIsRefused) {
  EXPECT_EQ(Job("dslaunch --nproc-per-node 2 --stdin 1 x").stdin_rank, 1);
  EXPECT_EQ(Job("dslaunch --stdin none x").stdin_rank, std::nullopt);
  EXPECT_THAT(Job("dslaunch --nnodes 2 --node-rank 1 --stdin 0 x").notices,
              testing::ElementsAre(HasSubstr("--stdin has no effect here")));
  Write("two", "a.invalid slots=1\nb.invalid slots=1\n");
  EXPECT_THAT(Mistake("dslaunch -H two --spares 1 --stdin 1 x"), HasSubstr("the job's 1 rank"));
  EXPECT_EQ(Mistake("dslaunch --nproc-per-node 2 --stdin 2 x"),
            R"(--stdin must be below the job's 2 ranks, got "2")");
  EXPECT_THAT(Mistake("dslaunch --num_gpus 2 --show-ranks 2-3 x"), HasSubstr("job's 2 ranks"));
}

TEST_F(CommandLineTest, ReportFilesAreFoundPastAMistakeButNeverAmongTheProgramsArguments) {
  const auto report = [](const std::string& line) {
    return FindReportFiles(Words("dslaunch " + line)).report_file;
  };
  for (const char* line : {"--report r --nonsense x", "--num_gups 2 --report r x", "--report=r",
                           "--nonsense --report r x", "--nonsense 3 --report r x",
                           "--autotuning run --report r x", "--hostfle h --report r x"}) {
    EXPECT_EQ(report(line), "r") << line;
  }
  for (const char* line : {"x --report r", "--nonsense x --report r", "--hostfle x.py --report r",
                           "--dry-run --report r x", "check --report r"}) {
    EXPECT_EQ(report(line), "") << line;
  }
}

TEST_F(CommandLineTest, AReportNeverReplacesAnInput) {
  Write("train.py", "print(1)");
  Write("hosts", "a");
  for (const std::string line : {"--report train.py", "--junit train.py --epochs 2",
                                 "--report train.py data", "-H hosts --report ./hosts x"}) {
    const OutputOptions found = FindReportFiles(Words("dslaunch " + line));
    EXPECT_TRUE(found.report_file.empty() && found.junit_file.empty()) << line;
    EXPECT_NE(Mistake("dslaunch " + line), "") << line;
  }
}

TEST_F(CommandLineTest, HelpOpensWithExamplesAndNamesEveryFlag) {
  const std::string help = std::get<PrintCommand>(Parse("dslaunch --help")).text;
  EXPECT_THAT(help, StartsWith("Examples:\n"));
  const std::string all = help + std::get<PrintCommand>(Parse("dslaunch keygen -h")).text +
                          std::get<PrintCommand>(Parse("dslaunch daemon -h")).text +
                          std::get<PrintCommand>(Parse("dslaunch logs -h")).text;
  for (const Flag& flag : AllFlags()) EXPECT_THAT(all, HasSubstr(Spelling(flag)));
  for (const std::string& line : SplitList(all, '\n')) EXPECT_LE(line.size(), 100) << line;
}

TEST_F(CommandLineTest, DryRunShowsEachRankAndHidesSecrets) {
  Write("hosts", "a.invalid slots=2\nb.invalid slots=4\n");
  environment = {{"HF_TOKEN", "first-secret"}, {"NCCL_DEBUG", "INFO"}};
  const std::string text =
      std::get<PrintCommand>(Parse("deepspeed --dry-run -H hosts --env MY_KEY=second-secret "
                                   "train.py 'a b' --token third-secret"))
          .text;
  EXPECT_THAT(text, AllOf(StartsWith("Dry run: 6 ranks on 2 nodes"), HasSubstr("Assumed: other"),
                          HasSubstr("NCCL_DEBUG=INFO"), Not(HasSubstr("-secret"))));
  EXPECT_THAT(text, HasSubstr("rank 4 on b.invalid\n"
                              "  devices: GPUs 0,1,2,3\n"
                              "  command: python3 -u train.py --local_rank=0 'a b' --token "
                              "'<redacted>'\n"));
}

TEST_F(CommandLineTest, DryRunOfAJoinShowsThisNodesRanks) {
  const std::string text =
      std::get<PrintCommand>(Parse("dslaunch --dry-run --nnodes 3 --node-rank 1 --nproc 2 x")).text;
  EXPECT_THAT(text, AllOf(HasSubstr("WORLD_SIZE=6"), HasSubstr("rank 2 on"), HasSubstr("rank 3 on"),
                          Not(HasSubstr("rank 4 on"))));
}

}  // namespace
}  // namespace dslaunch
