#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

class Survival : public CommandLineTest {
 protected:
  void SetUp() override {
    CommandLineTest::SetUp();
    Write("hosts", "a slots=1\nb slots=1\nc slots=1\nd slots=1\n");
  }

  /// "MIN:MAX+SPARES", then the hosts, or how many nodes may join.
  [[nodiscard]] std::string Nodes(const std::string& flags) const {
    const JobDescription job = Job("dslaunch " + flags + " x");
    std::string text = std::to_string(job.min_nodes) + ':' + std::to_string(job.max_nodes) + '+' +
                       std::to_string(job.spares) + ' ';
    if (job.method == LaunchMethod::kLocal) return text + "here";
    if (job.method == LaunchMethod::kJoin) {
      return text + "join " + std::to_string(job.join.node_count);
    }
    for (const Host& host : job.hosts) text += host.name;
    return text;
  }
};

TEST_F(Survival, NodesAreCountedTheSameInEveryDialect) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "1:1+0 here"},
      {"--standalone --nnodes 1:4", "1:1+0 here"},
      {"--nnodes 1:4 --rdzv-endpoint localhost:0", "1:1+0 here"},
      {"-H hosts", "4:4+0 abcd"},
      {"-H hosts --num_nodes 9", "4:4+0 abcd"},
      {"-H hosts --spares 1", "3:3+1 abcd"},
      {"-H hosts --num_nodes 2 --spares 1", "2:2+1 abc"},
      {"-H hosts --nnodes 2:3", "2:3+0 abc"},
      {"-H hosts --nnodes 2:9", "2:4+0 abcd"},
      {"-H hosts --nnodes 1:2 --spares 2", "1:2+2 abcd"},
      {"-H hosts --elastic_training", "1:4+0 abcd"},
      {"-H hosts --elastic_training --num_nodes 3", "1:3+0 abc"},
      {"-H hosts --elastic_training --min_elastic_nodes 2 --max_elastic_nodes 3", "2:3+0 abc"},
      {"-H hosts --min_elastic_nodes 2", "4:4+0 abcd"},
      {"-H hosts --no_ssh --node_rank 3 --spares 1", "3:3+1 join 3"},
      {"--nnodes 2:4 --rdzv-endpoint head", "2:4+0 join 4"},
      {"--nnodes 1:4 --rdzv-endpoint localhost", "1:4+0 join 4"},
      {"--nnodes 2 --spares 1 --node-rank 2", "2:2+1 join 2"},
      {"--spares 1 --rdzv-endpoint head", "1:1+1 join 1"},
  };
  for (const auto& [flags, nodes] : cases) EXPECT_EQ(Nodes(flags), nodes) << flags;
}

TEST_F(Survival, FlagsReachTheDescription) {
  const JobDescription job = Job(
      "dslaunch -H hosts --nnodes 1:2 --rdzv-conf last_call_timeout=5 --hang-timeout 10m --detach "
      "--max-restarts 3 --no-restart-on 'SIGSEGV, 3-5,4,kill' x");
  EXPECT_EQ(job.timeouts.last_call, 5s);
  EXPECT_EQ(job.timeouts.hang, 10min);
  EXPECT_EQ(job.max_restarts, 3);
  EXPECT_THAT(job.fatal_exit_codes, ElementsAre(3, 4, 5, 137, 139));
  EXPECT_TRUE(job.detach);
  EXPECT_EQ(job.stdin_rank, std::nullopt);
  EXPECT_THAT(job.notices, IsEmpty());
  EXPECT_THAT(Job("dslaunch --no-restart-on 3 x").notices,
              ElementsAre(StartsWith("--no-restart-on has no effect")));
}

TEST_F(Survival, ElasticTrainingRestartsUnlessToldNotTo) {
  EXPECT_EQ(Job("deepspeed -H hosts --elastic_training x").max_restarts, 100);
  EXPECT_EQ(Job("deepspeed -H hosts --elastic_training --max-restarts 0 x").max_restarts, 0);
}

TEST_F(Survival, MistakesSayWhatToDo) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--spares 1", "--spares 1 needs"},
      {"-H hosts --spares 4", "takes 5 hosts, and the job has 4 hosts"},
      {"-H hosts --num_nodes 3 --spares 2", "takes 5 hosts"},
      {"-H hosts --elastic_training --min_elastic_nodes 5", "no more than the job's 4 hosts"},
      {"-H hosts --elastic_training --min_elastic_nodes 3 --max_elastic_nodes 2", "from 1 to 2"},
      {"--elastic_training --min_elastic_nodes 2", "needs --hostfile"},
      {"--nnodes 2 --spares 1 --node-rank 3", "from 0 to 2"},
      {"--detach --stdin 1", "no standard input"},
      {"--hang-timeout 0", "--hang-timeout must be"},
      {"--no-restart-on 0", R"(got "0")"},
      {"--no-restart-on 1,256", R"(got "256")"},
      {"--no-restart-on 5-3", R"(got "5-3")"},
      {"--no-restart-on -9", "signal names"},
  };
  for (const auto& [flags, text] : cases) {
    EXPECT_THAT(Mistake("dslaunch " + flags + " x"), HasSubstr(text)) << flags;
  }
}

TEST_F(Survival, ADryRunGivesSparesNoRanks) {
  const std::string text =
      std::get<PrintCommand>(Parse("dslaunch -H hosts --nnodes 1:2 --spares 2 --dry-run x")).text;
  EXPECT_THAT(text, StartsWith("Dry run: 2 ranks on 2 nodes"));
  EXPECT_THAT(text, HasSubstr("Spares, with no ranks until a node is lost: c, d.\n"));
  EXPECT_THAT(text, HasSubstr("as few as 1 node"));
  EXPECT_THAT(text, Not(HasSubstr("on c\n")));
}

}  // namespace
}  // namespace dslaunch
