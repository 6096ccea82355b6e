#include "launcher/node/inspect/kernel_evidence.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <vector>

#include "launcher/base/system.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

constexpr WatchedRank kRank{.rank = 0, .pid = 41};
constexpr int kKilled = W_EXITCODE(0, SIGKILL);

/// The files of a cgroup v2 node, where the job's limit is on a parent cgroup, as under Slurm.
class KernelEvidenceTest : public testing::Test {
 protected:
  KernelEvidenceTest() {
    Write("proc/self/cgroup", "0::/job/step\n");
    Write("sys/fs/cgroup/job/memory.max", "17179869184\n");
    Write("sys/fs/cgroup/job/step/memory.max", "max\n");
    SetKills(3);
  }
  ~KernelEvidenceTest() override { remove_all(root); }

  void Write(const fs::path& path, const std::string& text,
             std::ios::openmode mode = std::ios::out) const {
    create_directories((root / path).parent_path());
    std::ofstream(root / path, mode) << text;
  }

  void SetKills(int count) const {
    Write("sys/fs/cgroup/job/step/memory.events", fmt::format("oom 9\noom_kill {}\n", count));
  }

  void LogKill(pid_t pid, std::string_view opening = "Memory cgroup out of memory",
               int priority = 3) const {
    const auto now = Clock::now().time_since_epoch() / std::chrono::microseconds(1);
    Write("dev/kmsg",
          fmt::format("{},7,{},-;{}: Killed process {} (python) total-vm:9kB\n", priority, now,
                      opening, pid),
          std::ios::app);
  }

  fs::path root = fs::temp_directory_path() / ("dslaunch-test-" + RandomHex(12));
};

TEST_F(KernelEvidenceTest, KillsFromBeforeTheStartAreNoEvidence) {
  LogKill(kRank.pid);
  EXPECT_EQ(KernelEvidence(root).About(kRank, kKilled), "");
}

TEST_F(KernelEvidenceTest, TheLogNamesTheRank) {
  LogKill(1);
  KernelEvidence evidence(root);
  LogKill(kRank.pid);
  LogKill(42, "Out of memory");
  EXPECT_THAT(evidence.About(kRank, kKilled),
              StartsWith("The kernel killed it because its cgroup (limit 16.0 GiB) ran out of"));
  EXPECT_THAT(evidence.About({.pid = 42}, kKilled), HasSubstr("the node ran out of memory"));
}

TEST_F(KernelEvidenceTest, AnotherProcesssKillIsNotPinnedOnTheRank) {
  LogKill(1);
  KernelEvidence evidence(root);
  LogKill(77);
  LogKill(kRank.pid, "Written by a user", 12);
  EXPECT_EQ(evidence.About(kRank, W_EXITCODE(1, 0)), "");
  SetKills(4);
  EXPECT_EQ(evidence.About(kRank, kKilled), "");
  EXPECT_THAT(evidence.About(kRank, W_EXITCODE(1, 0)), HasSubstr("killed pid 77 (python)"));
}

TEST_F(KernelEvidenceTest, WithoutTheLogEachCountedKillExplainsOneSigkill) {
  KernelEvidence evidence(root);
  EXPECT_EQ(evidence.About(kRank, kKilled), "");
  SetKills(4);
  EXPECT_EQ(evidence.About(kRank, W_EXITCODE(0, SIGSEGV)), "");
  EXPECT_THAT(evidence.About(kRank, kKilled),
              AllOf(HasSubstr("out of memory"), HasSubstr("probably"), HasSubstr("16.0 GiB")));
  EXPECT_EQ(evidence.About({.pid = 42}, kKilled), "");
}

TEST_F(KernelEvidenceTest, WithoutTheLogACountedKillExplainsAKilledDataLoader) {
  const std::vector<std::string> words = {
      "RuntimeError: DataLoader worker (pid 77) is killed by signal: Killed. "};
  KernelEvidence evidence(root);
  EXPECT_EQ(evidence.About(kRank, W_EXITCODE(1, 0), words), "");
  SetKills(4);
  EXPECT_EQ(evidence.About(kRank, W_EXITCODE(1, 0)), "");
  EXPECT_THAT(evidence.About(kRank, W_EXITCODE(1, 0), words),
              HasSubstr("out of memory, probably its data loader"));
}

TEST_F(KernelEvidenceTest, ReadsCgroupV1InsideAContainer) {
  Write("proc/self/cgroup", "4:memory:/docker/abc\n0::/\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "67108864\n");
  Write("sys/fs/cgroup/memory/memory.oom_control", "oom_kill_disable 0\noom_kill 0\n");
  KernelEvidence evidence(root);
  Write("sys/fs/cgroup/memory/memory.oom_control", "oom_kill_disable 0\noom_kill 1\n");
  EXPECT_THAT(evidence.About(kRank, W_EXITCODE(137, 0)), HasSubstr("limit 64 MiB"));
}

}  // namespace
}  // namespace dslaunch
