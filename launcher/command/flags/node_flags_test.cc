#include "launcher/command/flags/node_flags.h"

#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

class CpuLayout : public CommandLineTest {
 protected:
  void SetUp() override {
    CommandLineTest::SetUp();
    Write("hosts", "a slots=2\nb slots=4 port=7\nc\n");
  }

  void SetKubeflowVariables() {
    environment = {{"PET_NNODES", "2"},
                   {"PET_NODE_RANK", "1"},
                   {"PET_MASTER_ADDR", "head"},
                   {"PET_MASTER_PORT", "23456"},
                   {"PET_NPROC_PER_NODE", "3"}};
  }
};

auto Named(const std::string& name) { return Field(&Host::name, name); }

TEST_F(CpuLayout, WithoutFlagsAJobIsThisMachine) {
  const JobDescription job = Job("dslaunch x");
  EXPECT_EQ(job.method, LaunchMethod::kLocal);
  EXPECT_THAT(job.hosts, ElementsAre(Named(HostName())));
  EXPECT_FALSE(job.setup.rehearsal());
  EXPECT_THAT(job.notices, IsEmpty());
}

TEST_F(CpuLayout, EachNodeIsAskedForItsSlotsUnlessAFlagCounts) {
  const JobDescription job = Job("dslaunch --standalone -H hosts x");
  EXPECT_EQ(job.method, LaunchMethod::kSsh);
  EXPECT_EQ(job.RanksFor(1).count(), 4);
  EXPECT_FALSE(job.RanksFor(2).has_count());
  EXPECT_EQ(Job("dslaunch -H hosts --num_gpus 8 x").RanksFor(1).count(), 8);
  EXPECT_EQ(Job("dslaunch -H hosts --nproc-per-node gpu x").RanksFor(1).has_count(), false);
  EXPECT_THAT(Job("dslaunch -H hosts -i b:1,3 x").RanksFor(0).included_slots(), ElementsAre(1, 3));
  EXPECT_THAT(Job("dslaunch -i localhost:1 x").RanksFor(0).included_slots(), ElementsAre(1));
}

TEST_F(CpuLayout, TorchrunsDialectRunsOneRankUnlessTold) {
  EXPECT_EQ(Job("torchrun x").RanksFor(0).count(), 1);
  EXPECT_EQ(Job("torchrun -H hosts x").RanksFor(0).count(), 2);
  EXPECT_FALSE(Job("dslaunch x").RanksFor(0).has_count());
}

TEST_F(CpuLayout, NodeCountsTakeTheFirstHostsThatTheFilterLeaves) {
  EXPECT_THAT(Job("dslaunch -H hosts --nnodes 2 x").hosts, ElementsAre(Named("a"), Named("b")));
  EXPECT_THAT(Job("dslaunch -H hosts -e a --num_nodes 1 x").hosts, ElementsAre(Named("b")));
  EXPECT_THAT(Job("dslaunch -H hosts --num_nodes 5 x").notices,
              ElementsAre("--num_nodes 5: the job has only 3 hosts"));
}

TEST_F(CpuLayout, PortsGoToHostsThatHaveNone) {
  const JobDescription job = Job("dslaunch -H hosts --ssh_port 22 x");
  EXPECT_EQ(job.hosts[0].port, 22);
  EXPECT_EQ(job.hosts[1].port, 7);
  EXPECT_EQ(Job("dslaunch -H hosts --launcher daemon --daemon-port 9 x").hosts[0].port, 9);
}

TEST_F(CpuLayout, PeersLaunchersMapOntoOurs) {
  const JobDescription mpi = Job("deepspeed -H hosts --launcher OpenMPI --launcher_args=-v x");
  EXPECT_EQ(mpi.method, LaunchMethod::kSsh);
  EXPECT_THAT(mpi.launcher_args, IsEmpty());
  EXPECT_FALSE(mpi.setup.program().pass_local_rank());
  EXPECT_THAT(mpi.notices,
              ElementsAre(HasSubstr("over ssh"), StartsWith("--launcher_args has no")));

  const JobDescription slurm = Job("dslaunch -H hosts --launcher slurm --launcher_args '-p a' x");
  EXPECT_EQ(slurm.method, LaunchMethod::kSrun);
  EXPECT_THAT(slurm.launcher_args, ElementsAre("-p", "a"));
  EXPECT_TRUE(Job("dslaunch -H hosts --launcher local x").setup.rehearsal());
  EXPECT_EQ(Job("dslaunch --launcher pdsh x").method, LaunchMethod::kLocal);
}

TEST_F(CpuLayout, OneNodeIsALocalJobWhateverItsRendezvous) {
  for (const std::string flags :
       {"--nnodes 1 --rdzv-backend c10d --rdzv-endpoint localhost:0", "--rdzv-endpoint localhost:0",
        "--nnodes 1:1 --node-rank 0", "--nnodes 1:4 --rdzv-endpoint localhost:0",
        "--rdzv-backend c10d --rdzv-endpoint head:29400", "--master-port 0"}) {
    const JobDescription job = Job("dslaunch " + flags + " x");
    EXPECT_EQ(job.method, LaunchMethod::kLocal) << flags;
    EXPECT_EQ(job.master_port, std::nullopt) << flags;
  }
  EXPECT_EQ(Job("dslaunch --master_port 1234 x").master_port, 1234);
  EXPECT_EQ(Job("dslaunch --rdzv-endpoint localhost:1234 x").master_port, 1234);
}

TEST_F(CpuLayout, AJoinMeetsOnTheMasterPortAndLeavesTheRanksAnother) {
  const JobDescription job =
      Job("dslaunch --nnodes 3 --node-rank 2 --master-addr [fd00::1] --master-port 1234 x");
  EXPECT_EQ(job.method, LaunchMethod::kJoin);
  EXPECT_EQ(job.join.node_count, 3);
  EXPECT_EQ(job.join.node_rank, 2);
  EXPECT_EQ(job.join.host, "fd00::1");
  EXPECT_EQ(job.join.port, 1234);
  EXPECT_EQ(job.master_address, "fd00::1");
  EXPECT_EQ(job.master_port, std::nullopt);
  EXPECT_EQ(job.stdin_rank, std::nullopt);
  EXPECT_FALSE(job.join.show_all_nodes);
  EXPECT_THAT(job.notices, IsEmpty());
  EXPECT_EQ(Job("dslaunch --nnodes 2 --master-addr a x").join.node_rank, 0);
}

TEST_F(CpuLayout, C10dNumbersNodesAsTheyCome) {
  const JobDescription job =
      Job("dslaunch --nnodes 2 --rdzv-backend c10d --rdzv-endpoint head --rdzv-id 7 --node-rank 0 "
          "--rdzv-conf join_timeout=9,is_host=False,read_timeout=1 --insecure --show-ranks all x");
  EXPECT_EQ(job.join.node_rank, std::nullopt);
  EXPECT_EQ(job.join.port, 29400);
  EXPECT_EQ(job.join.is_host, false);
  EXPECT_TRUE(job.join.insecure);
  EXPECT_TRUE(job.join.show_all_nodes);
  EXPECT_EQ(job.run_id, "7");
  EXPECT_EQ(job.timeouts.start, 9s);
  EXPECT_THAT(job.notices, ElementsAre(StartsWith("--node-rank has no effect"),
                                       StartsWith("--rdzv-conf read_timeout has no effect")));
}

TEST_F(CpuLayout, ARangeOfNodesNeverBecomesSeveralLoneJobs) {
  const JobDescription job = Job("dslaunch --nnodes 1:4 --rdzv-endpoint head x");
  EXPECT_EQ(job.method, LaunchMethod::kJoin);
  EXPECT_THAT(job.notices, IsEmpty());
  EXPECT_EQ(Job("dslaunch --nnodes 1:4 --node-rank 3 x").join.node_count, 4);
}

TEST_F(CpuLayout, NoSshJoinsAsOneLineOfTheHostfile) {
  const JobDescription job = Job("deepspeed -H hosts --no_ssh --node_rank 1 x");
  EXPECT_EQ(job.method, LaunchMethod::kJoin);
  EXPECT_THAT(job.hosts, ElementsAre(Named("b")));
  EXPECT_EQ(job.RanksFor(0).count(), 4);
  EXPECT_EQ(job.join.node_count, 3);
  EXPECT_EQ(job.join.host, "a");
  EXPECT_EQ(job.join.port, 29500);
  EXPECT_EQ(Job("deepspeed -H hosts -i c --no_ssh --node_rank 0 x").method, LaunchMethod::kLocal);
}

TEST_F(CpuLayout, PetVariablesJoinUnlessTheCommandLineSaysOtherwise) {
  SetKubeflowVariables();
  EXPECT_EQ(Job("dslaunch x").join.port, 23456);
  EXPECT_EQ(Job("dslaunch --num_gpus 2 x").RanksFor(0).count(), 2);

  const JobDescription standalone = Job("dslaunch --standalone x");
  EXPECT_EQ(standalone.method, LaunchMethod::kLocal);
  EXPECT_EQ(standalone.master_port, std::nullopt);
  EXPECT_EQ(standalone.RanksFor(0).count(), 3);

  const JobDescription listed = Job("dslaunch -H hosts x");
  EXPECT_EQ(listed.method, LaunchMethod::kSsh);
  EXPECT_EQ(listed.RanksFor(0).count(), 2);

  const JobDescription deepspeed = Job("deepspeed x");
  EXPECT_EQ(deepspeed.method, LaunchMethod::kLocal);
  EXPECT_THAT(deepspeed.notices, IsEmpty());
}

TEST_F(CpuLayout, TheDefaultHostfileIsForDeepSpeedsCommandLines) {
  const auto host_count = [](const std::string& flags, const char* file = "hosts") {
    Arguments arguments(Words(flags), FlagScope::kJob, std::nullopt);
    JobDescription job;
    ReadNodeFlags(arguments, {}, job, file);
    return job.hosts.size();
  };
  EXPECT_EQ(host_count("--num_gpus 2"), 3);
  EXPECT_EQ(host_count("--num_gpus 2", "missing"), 1);
  for (const char* flags : {"--standalone", "--nproc-per-node 2", "--compat torchrun"}) {
    EXPECT_EQ(host_count(flags), 1) << flags;
  }
}

TEST_F(CpuLayout, ContradictionsAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"-H missing", R"(cannot read hostfile "missing": No such file)"},
      {"-H .", "Is a directory"},
      {"--num_nodes 2", "needs --hostfile"},
      {"--launcher daemon", "needs --hostfile"},
      {"--launcher rsh", "must be one of ssh, local"},
      {"--standalone --nnodes 2", "cannot be used together"},
      {"--num_gpus 2 --nproc-per-node 2", "cannot be used together"},
      {"-H hosts -i a -e b", "cannot be used together"},
      {"-H hosts -i a:1 --num_gpus 1", "cannot be used together"},
      {"-H hosts --nnodes 4", "no more than the job's 3 hosts"},
      {"-H hosts --no_ssh", "needs --node_rank"},
      {"-H hosts --no_ssh --node_rank 3", "from 0 to 2"},
      {"-H hosts --num_gpus 400000", "1200000 ranks, and the limit is 1000000"},
      {"-H hosts --launcher daemon --insecure", "only for joining"},
      {"-H hosts --stage missing", "a file or folder that exists"},
      {"--nnodes 2 --node-rank 2", "from 0 to 1"},
      {"--node-rank 1", "--nnodes N"},
      {"--nnodes 3:2", "MIN:MAX"},
      {"--nnodes 2 --rdzv-endpoint a:0", "a port that every node knows"},
      {"--nnodes 2 --rdzv-backend etcd", "--rdzv-backend c10d"},
      {"--nproc-per-node xpu", "a number, gpu, cpu or auto"},
      {"--num_gpus 0", "an integer from 1"},
  };
  for (const auto& [flags, text] : cases) {
    EXPECT_THAT(Mistake("dslaunch " + flags + " x"), HasSubstr(text)) << flags;
  }
}

}  // namespace
}  // namespace dslaunch
