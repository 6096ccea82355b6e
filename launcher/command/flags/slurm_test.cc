#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "launcher/command/flags/slurm_allocation.h"
#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Slurm : public CommandLineTest {
 protected:
  void SetUp() override {
    CommandLineTest::SetUp();
    std::filesystem::create_symlink("/bin/true", "srun");
    environment = {{"PATH", folder},
                   {"SLURM_JOB_ID", "7"},
                   {"SLURM_JOB_NODELIST", "n[1-3]"},
                   {"SLURM_TASKS_PER_NODE", "64(x3)"}};
  }

  /// One of two tasks on each of n2 and n3.
  void BecomeTask(int number) {
    environment["SLURM_STEP_ID"] = "0";
    environment["SLURM_STEP_NODELIST"] = "n[2-3]";
    environment["SLURM_STEP_TASKS_PER_NODE"] = "2(x2)";
    environment["SLURM_PROCID"] = std::to_string(number);
    environment["SLURM_NODEID"] = std::to_string(number / 2);
    environment["SLURM_LOCALID"] = std::to_string(number % 2);
  }

  [[nodiscard]] std::vector<std::string> Hosts(const std::string& line) const {
    std::vector<std::string> hosts;
    for (const Host& host : Job(line).hosts) {
      hosts.push_back(host.name + (host.slots ? ":" + std::to_string(*host.slots) : ""));
    }
    return hosts;
  }

  std::vector<int> TasksThatRun(const std::string& line) {
    std::vector<int> tasks;
    for (int task = 0; task < 4; ++task) {
      BecomeTask(task);
      if (std::holds_alternative<RunCommand>(Parse(line))) tasks.push_back(task);
    }
    return tasks;
  }
};

TEST_F(Slurm, CpusAreNotMistakenForTasks) {
  EXPECT_EQ(Job("dslaunch x").method, LaunchMethod::kSrun);
  EXPECT_THAT(Hosts("dslaunch x"), ElementsAre("n1", "n2", "n3"));

  environment["SLURM_NTASKS"] = "192";
  EXPECT_THAT(Hosts("dslaunch --nnodes 2 x"), ElementsAre("n1:64", "n2:64"));
}

TEST_F(Slurm, BatchScriptsAndInteractiveStepsHaveTheWholeJob) {
  environment["SLURM_PROCID"] = "0";
  EXPECT_THAT(Hosts("dslaunch x"), ElementsAre("n1", "n2", "n3"));

  environment["SLURM_STEP_ID"] = "4294967290";
  environment["SLURM_STEP_NODELIST"] = "n1";
  EXPECT_THAT(Hosts("dslaunch x"), ElementsAre("n1", "n2", "n3"));
}

TEST_F(Slurm, ATaskHasItsStepsNodes) {
  BecomeTask(0);
  EXPECT_THAT(Hosts("dslaunch x"), ElementsAre("n2:2", "n3:2"));
}

TEST_F(Slurm, OneNodeIsUsedDirectlyWithTheGpusThatTheUserLeftVisible) {
  environment["SLURM_JOB_NODELIST"] = "n1";
  environment["SLURMD_NODENAME"] = "n1";
  environment["SLURM_GPUS_ON_NODE"] = "4";
  environment["CUDA_VISIBLE_DEVICES"] = "1,3";

  EXPECT_EQ(Job("dslaunch x").method, LaunchMethod::kLocal);
  EXPECT_THAT(Hosts("dslaunch x"), ElementsAre("n1:2"));
}

TEST_F(Slurm, TasksNeverMultiplyTheRanks) {
  Write("hosts", "a\nb\n");
  EXPECT_THAT(TasksThatRun("dslaunch x"), ElementsAre(0));
  EXPECT_THAT(TasksThatRun("dslaunch --hostfile hosts x"), ElementsAre(0));
  EXPECT_THAT(TasksThatRun("torchrun --nnodes 2 --rdzv-endpoint n2 x"), ElementsAre(0, 2));
}

TEST_F(Slurm, TasksThatWereMeantToBeSeparateAllRun) {
  for (const char* flags : {"--standalone", "--rdzv-backend c10d --rdzv-endpoint localhost:0",
                            "--nnodes 4 --rdzv-endpoint n2"}) {
    EXPECT_THAT(TasksThatRun(std::string("dslaunch ") + flags + " x"), ElementsAre(0, 1, 2, 3));
  }
}

TEST_F(Slurm, WithoutSrunOneTaskANodeJoins) {
  environment.erase("PATH");
  EXPECT_THAT(Mistake("dslaunch x"), HasSubstr("Slurm job 7 has 3 nodes, but srun is not on PATH"));
  EXPECT_THAT(TasksThatRun("dslaunch x"), ElementsAre(0, 2));

  BecomeTask(2);
  const JoinOptions join = Job("dslaunch x").join;
  EXPECT_EQ(join.host, "n2");
  EXPECT_EQ(join.node_rank, 1);
  EXPECT_EQ(join.node_count, 2);
  environment["SLURM_STEP_ID"] = "1";
  EXPECT_NE(Job("dslaunch x").join.port, join.port);

  environment["SLURM_GPUS_ON_NODE"] = "2";
  environment["CUDA_VISIBLE_DEVICES"] = "0";
  EXPECT_THAT(Mistake("dslaunch x"), HasSubstr("this task sees 1 of its node's 2 GPUs"));
}

TEST_F(Slurm, EveryComponentOfAHeterogeneousJobIsUsed) {
  environment.insert({{"SLURM_JOB_ID_HET_GROUP_0", "7"},
                      {"SLURM_JOB_NODELIST_HET_GROUP_0", "n1"},
                      {"SLURM_JOB_ID_HET_GROUP_1", "8"},
                      {"SLURM_JOB_NODELIST_HET_GROUP_1", "n[2-3]"},
                      {"SLURM_NTASKS_HET_GROUP_1", "4"},
                      {"SLURM_TASKS_PER_NODE_HET_GROUP_1", "2(x2)"}});
  environment["SLURM_JOB_NODELIST"] = "n1";
  EXPECT_THAT(Hosts("dslaunch x"), ElementsAre("n1", "n2:2", "n3:2"));

  environment["SLURM_JOB_ID"] = "9";  // Submitted from that job.
  EXPECT_THAT(Hosts("dslaunch x"), ElementsAre("n1"));

  environment["SLURM_JOB_ID"] = "7";
  environment["SLURM_JOB_NODELIST_HET_GROUP_0"] = "n2";
  EXPECT_THAT(Mistake("dslaunch x"), HasSubstr("n2 is in two components"));

  environment["SLURM_JOB_NODELIST_HET_GROUP_0"] = "n1";
  BecomeTask(0);
  EXPECT_THAT(Job("dslaunch x").hosts[0].srun_options, ElementsAre("--het-group=1"));
}

TEST_F(Slurm, DamagedVariablesAreNamedUnlessSlurmIsIgnored) {
  environment["SLURM_NTASKS"] = "2";
  environment["SLURM_TASKS_PER_NODE"] = "1,1";

  EXPECT_THAT(Mistake("dslaunch x"),
              HasSubstr("SLURM_TASKS_PER_NODE must be a count for each of 3 nodes, got \"1,1\""));
  EXPECT_EQ(Mistake("dslaunch --standalone x"), "");
}

constexpr std::string_view kDetails = R"(JobId=7 ArrayJobId=7 ArrayTaskId=1 JobName=train
   NumNodes=4 NumCPUs=6 NumTasks=3
     Nodes=a[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:2(IDX:0-1)
     Nodes=b CPU_IDs=0-1 Mem=0 GRES=nic:1,gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3)
     Nodes=c CPU_IDs=0 Mem=0 GRES=

JobId=71 ArrayJobId=7 ArrayTaskId=0 JobName=train
     Nodes=a1 CPU_IDs=4 Mem=0 GRES=gpu:5(IDX:2-6)
)";

TEST(ParseAllocatedGpus, CountsEveryKindOfGpuOfOurJobAlone) {
  EXPECT_EQ(ParseAllocatedGpus(7, kDetails),
            (GpusByNode{{"a1", 2}, {"a2", 2}, {"b", 3}, {"c", 0}}));
}

TEST(ParseOtherGres, ReadsTheSpellingsOfOldAndNewSlurm) {
  for (const std::string list :
       {"gres:gpu:a100:2,gres:nic:1,gres:gpumem:4G", "gres/nic:1,gres/gpumem=4G,gres/gpu"}) {
    EXPECT_EQ(
        ParseOtherGres(7, "JobId=7 \n TresPerNode=" + list + "\nJobId=8 \n TresPerNode=gres:x"),
        "nic:1,gpumem:4G");
  }
}

RC_GTEST_PROP(ParseAllocatedGpus, ADamagedLineSpoilsNoOther,
              (const std::string& nodes, const std::string& resources)) {
  const std::string damaged = "JobId=7 \n Nodes=" + nodes + " GRES=gpu:" + resources + "\n";

  RC_ASSERT(ParseAllocatedGpus(7, damaged + std::string(kDetails)).at("b") == 3U);
}

}  // namespace
}  // namespace dslaunch
