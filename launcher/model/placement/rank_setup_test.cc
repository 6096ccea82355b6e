#include "launcher/model/placement/rank_setup.h"

#include <gmock/gmock.h>

namespace dslaunch {
namespace {

using ::testing::ElementsAre;

/// The second node of a job with 2 and 4 slots.
struct RankSetup : ::testing::Test {
  RankSetup() {
    setup.mutable_program()->set_name("train.py");
    assignment.set_job_id("j1");
    assignment.set_attempt(2);
    assignment.set_max_restarts(3);
    assignment.set_world_size(6);
    assignment.set_node_count(2);
    assignment.set_node_rank(1);
    assignment.set_first_rank(2);
    assignment.set_host("b");
    assignment.set_master_address("10.0.0.1");
    assignment.set_master_port(4242);
    assignment.set_interface("eth1");
  }

  std::vector<std::string> OfEachRank(const char* name) const {
    std::vector<std::string> values;
    values.reserve(devices.rank_count);
    for (std::uint32_t index = 0; index < devices.rank_count; ++index) {
      const Environment variables = RankVariables(node, index);
      values.push_back(variables.contains(name) ? variables.at(name) : "unset");
    }
    return values;
  }

  v1::NodeSetup setup;
  v1::Assignment assignment;
  Devices devices{.rank_count = 4, .gpus = {"7", "6", "5", "4"}, .sets_variable = true};
  Environment environment;
  NodeContext node{setup, assignment, devices, environment, 26};
};

TEST_F(RankSetup, HasTheVariablesOfBothLaunchers) {
  environment = {{"RANK", "9"}, {"TORCHELASTIC_USE_AGENT_STORE", "True"}};
  EXPECT_EQ(RankVariables(node, 1),
            (Environment{{"RANK", "3"},
                         {"WORLD_SIZE", "6"},
                         {"LOCAL_RANK", "1"},
                         {"LOCAL_SIZE", "4"},
                         {"LOCAL_WORLD_SIZE", "4"},
                         {"CROSS_RANK", "1"},
                         {"CROSS_SIZE", "2"},
                         {"GROUP_RANK", "1"},
                         {"GROUP_WORLD_SIZE", "2"},
                         {"ROLE_NAME", "default"},
                         {"ROLE_RANK", "3"},
                         {"ROLE_WORLD_SIZE", "6"},
                         {"MASTER_ADDR", "10.0.0.1"},
                         {"MASTER_PORT", "4242"},
                         {"TORCHELASTIC_RUN_ID", "j1"},
                         {"TORCHELASTIC_RESTART_COUNT", "1"},
                         {"TORCHELASTIC_MAX_RESTARTS", "3"},
                         {"TORCHELASTIC_SIGNALS_TO_HANDLE", "SIGTERM,SIGINT,SIGHUP,SIGQUIT"},
                         {"TORCHELASTIC_USE_AGENT_STORE", "False"},
                         {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"},
                         {"OMP_NUM_THREADS", "6"},
                         {"GLOO_SOCKET_IFNAME", "eth1"},
                         {"CUDA_VISIBLE_DEVICES", "7,6,5,4"},
                         {"DSLAUNCH_JOB_ID", "j1"},
                         {"DSLAUNCH_ATTEMPT", "2"},
                         {"DSLAUNCH_HOST", "b"},
                         {"DSLAUNCH_OUTPUT_IS_TERMINAL", "0"}}));
}

TEST_F(RankSetup, LeavesTheUsersOwnChoicesAlone) {
  environment = {{"OMP_NUM_THREADS", "3"},
                 {"GLOO_SOCKET_IFNAME", "ib0"},
                 {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "0"}};
  for (const auto& [name, value] : environment) {
    EXPECT_FALSE(RankVariables(node, 0).contains(name)) << name;
  }
}

TEST_F(RankSetup, RehearsedNodesShareTheMachinesCores) {
  setup.set_rehearsal(true);
  EXPECT_EQ(RankVariables(node, 0).at("OMP_NUM_THREADS"), "4");
  node.cores = 2;
  EXPECT_EQ(RankVariables(node, 0).at("OMP_NUM_THREADS"), "1");
}

TEST_F(RankSetup, TorchrunGivesOneThreadUnlessTheRankIsAlone) {
  setup.set_dialect(v1::DIALECT_TORCHRUN);
  EXPECT_THAT(OfEachRank("OMP_NUM_THREADS"), ElementsAre("1", "1", "1", "1"));
  devices.rank_count = 1;
  EXPECT_THAT(OfEachRank("OMP_NUM_THREADS"), ElementsAre("unset"));
}

TEST_F(RankSetup, DeepspeedNumbersUnevenNodesByGlobalRank) {
  setup.set_dialect(v1::DIALECT_DEEPSPEED);
  setup.mutable_program()->set_pass_local_rank(true);
  setup.mutable_program()->add_arguments("x");
  environment = {{"OMPI_COMM_WORLD_LOCAL_RANK", "0"}};
  EXPECT_THAT(OfEachRank("LOCAL_RANK"), ElementsAre("2", "3", "0", "1"));
  EXPECT_EQ(OfEachRank("OMPI_COMM_WORLD_LOCAL_RANK"), OfEachRank("LOCAL_RANK"));
  EXPECT_THAT(RankArgv(node, 0), ElementsAre("python3", "-u", "train.py", "--local_rank=2", "x"));
}

TEST_F(RankSetup, AVirtualLocalRankSeesOneGpu) {
  devices.one_each = true;
  EXPECT_THAT(OfEachRank("LOCAL_RANK"), ElementsAre("0", "0", "0", "0"));
  EXPECT_THAT(OfEachRank("CUDA_VISIBLE_DEVICES"), ElementsAre("7", "6", "5", "4"));
}

TEST_F(RankSetup, OnlyTorchrunSubstitutesInArguments) {
  const std::string argument = "${local_rank}x $local_rank. $local_ranks $$local_rank $HOME $";
  setup.mutable_program()->add_arguments(argument);
  EXPECT_EQ(RankArgv(node, 3).back(), argument);
  setup.set_dialect(v1::DIALECT_TORCHRUN);
  EXPECT_EQ(RankArgv(node, 3).back(), "3x 3. $local_ranks $local_rank $HOME $");
}

TEST_F(RankSetup, RunsEachKindOfProgram) {
  v1::Program& program = *setup.mutable_program();
  environment = {{"PYTHON_EXEC", "/opt/py"}};
  program.set_name("-x.py");
  EXPECT_THAT(RankArgv(node, 0), ElementsAre("/opt/py", "-u", "./-x.py"));
  program.set_name("pkg.train");
  EXPECT_THAT(RankArgv(node, 0), ElementsAre("pkg.train"));
  program.set_kind(v1::Program::PYTHON_MODULE);
  EXPECT_THAT(RankArgv(node, 0), ElementsAre("/opt/py", "-u", "-m", "pkg.train"));
}

}  // namespace
}  // namespace dslaunch
