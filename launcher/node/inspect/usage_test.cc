#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "launcher/base/event_loop.h"
#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/node/inspect/usage_meter.h"
#include "launcher/node/inspect/usage_sample.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::UnorderedElementsAre;

struct MadeUpProc : testing::Test {
  ~MadeUpProc() override { fs::remove_all(proc); }

  /// It has used a second of each of the four kinds, and holds ten pages.
  void Add(pid_t pid, pid_t parent, pid_t session, char state = 'S') const {
    fs::create_directories(proc / std::to_string(pid));
    std::ofstream(proc / std::to_string(pid) / "stat") << fmt::format(
        "{0} (a) b\n) {1} {2} {0} {3} 0 -1 0 0 0 0 0 {4} {4} {4} {4} 20 0 1 0 5 999 10 0\n", pid,
        state, parent, session, ::sysconf(_SC_CLK_TCK));
  }

  fs::path proc = fs::temp_directory_path() / ("dslaunch-test-" + RandomHex(12));
};

TEST_F(MadeUpProc, ARankOwnsItsSessionAndItsDescendants) {
  Add(10, 1, 10);
  Add(11, 1, 10);   // An orphan.
  Add(12, 10, 12);  // It called setsid.
  Add(13, 12, 12, 'T');
  Add(20, 21, 20);  // Strangers, in a loop.
  Add(21, 20, 20);
  const UsageSample sample = SampleUsage(std::vector<WatchedRank>{{3, 10}, {4, 99}}, proc);
  ASSERT_EQ(sample.trees.size(), 1);
  const UsageSample::Tree& tree = sample.trees.at(3);
  EXPECT_THAT(tree.pids, UnorderedElementsAre(10, 11, 12, 13));
  EXPECT_DOUBLE_EQ(tree.cpu_seconds, 16);
  EXPECT_EQ(tree.memory_bytes, 40 * ::sysconf(_SC_PAGESIZE));
  EXPECT_TRUE(tree.is_stopped);
}

TEST(Usage, IsTheDifferenceOfTwoSamples) {
  const UsageSample before{.trees = {{0, {.cpu_seconds = 1}}, {1, {.cpu_seconds = 9}}}};
  const UsageSample after{
      .taken_at = before.taken_at + 2s,
      .trees = {{0, {.pids = {7, 8}, .cpu_seconds = 4}}, {1, {.pids = {9}, .cpu_seconds = 2}}}};
  const std::vector<GpuProcess> gpus = {{7, 100, 10}, {8, 500, 90}, {6, 900, 50}};
  const std::vector<v1::RankUsage> usage = UsageBetween(before, after, gpus);
  ASSERT_EQ(usage.size(), 2);
  EXPECT_DOUBLE_EQ(usage[0].cpu_cores(), 1.5);
  EXPECT_EQ(usage[0].gpu_memory_bytes(), 600);
  EXPECT_EQ(usage[0].gpu_percent(), 90);
  EXPECT_EQ(usage[1].cpu_cores(), 0);
  EXPECT_FALSE(usage[1].has_gpu_memory_bytes());
}

TEST(UsageMeter, OverlappingCallsSeeARealStoppedProcess) {
  EventLoop loop;
  const pid_t pid = Spawn({.executable = "/bin/sh",
                           .argv = {"sh", "-c", "kill -STOP $$"},
                           .parent_death_signal = SIGKILL});
  ::waitpid(pid, nullptr, WUNTRACED);
  std::vector<v1::RankUsage> seen;
  int calls = 0;
  UsageMeter meter(loop.Io());
  for (const Rank rank : {5U, 6U}) {
    meter.Measure({{rank, pid}}, [&](const std::vector<v1::RankUsage>& usage) {
      seen.insert(seen.end(), usage.begin(), usage.end());
      if (++calls == 2) loop.Stop();
    });
  }
  loop.Run();
  ::kill(pid, SIGKILL);
  ::waitpid(pid, nullptr, 0);
  ASSERT_EQ(seen.size(), 2);
  EXPECT_EQ(seen[1].rank(), 6);
  EXPECT_TRUE(seen[0].is_stopped());
  EXPECT_EQ(seen[0].cpu_cores(), 0);
  EXPECT_GT(seen[0].memory_bytes(), 0);
}

}  // namespace
}  // namespace dslaunch
