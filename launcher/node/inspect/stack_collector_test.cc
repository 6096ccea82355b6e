#include "launcher/node/inspect/stack_collector.h"

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "launcher/base/event_loop.h"
#include "launcher/base/proc.h"
#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/node/inspect/process_state.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using Stack = v1::RankStack;
using testing::HasSubstr;

bool Eventually(const std::function<bool()>& condition) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(Duration(5));
  }
  return true;
}

/// The only tools are those that a test writes into `folder`.
class StackCollectorTest : public testing::Test {
 protected:
  StackCollectorTest() {
    create_directories(folder);
    collector.emplace(loop.Io(), folder, Environment{{"PATH", folder}});
  }

  ~StackCollectorTest() override {
    for (const WatchedRank& rank : ranks) {
      ::kill(-rank.pid, SIGKILL);
      ::waitpid(rank.pid, nullptr, 0);
    }
    remove_all(folder);
  }

  pid_t Start(const std::string& script, Stack::State awaited) {
    const pid_t pid = Spawn({.executable = "/bin/sh", .argv = {"sh", "-c", script}});
    ranks.push_back({.rank = static_cast<Rank>(ranks.size()), .pid = pid});
    EXPECT_TRUE(Eventually([&] { return ReadState(pid) == awaited; }));
    return pid;
  }

  void WriteTool(const std::string& name, const std::string& script) const {
    std::ofstream(folder / name) << "#!/bin/sh\n" << script;
    permissions(folder / name, fs::perms::owner_all);
  }

  std::vector<Stack> Collect() {
    std::vector<Stack> found;
    collector->Collect(ranks, v1::Survey::STACKS, [&](std::vector<Stack> stacks) {
      found = std::move(stacks);
      loop.Stop();
    });
    loop.Run();
    std::ranges::sort(found, {}, &Stack::rank);
    return found;
  }

  fs::path folder = fs::temp_directory_path() / ("dslaunch-test-" + RandomHex(12));
  EventLoop loop;
  std::optional<StackCollector> collector;
  std::vector<WatchedRank> ranks;
};

TEST_F(StackCollectorTest, TellsStatesWithNoToolAndLeavesAStoppedRankStopped) {
  Start("exec sleep 600", Stack::SLEEPING);
  Start("while :; do :; done", Stack::RUNNING);
  const pid_t stopped = Start("kill -STOP $$", Stack::STOPPED);
  Start("exit", Stack::EXITED);
  const std::vector<Stack> stacks = Collect();
  ASSERT_EQ(stacks.size(), 4);
  EXPECT_EQ(stacks[0].state(), Stack::SLEEPING);
  EXPECT_THAT(stacks[0].problem(), HasSubstr("install eu-stack"));
  EXPECT_EQ(stacks[1].state(), Stack::RUNNING);
  EXPECT_EQ(stacks[2].state(), Stack::STOPPED);
  EXPECT_EQ(stacks[3].state(), Stack::EXITED);
  EXPECT_EQ(ReadState(stopped), Stack::STOPPED);
}

TEST_F(StackCollectorTest, AnswersForNoRanks) { EXPECT_TRUE(Collect().empty()); }

TEST_F(StackCollectorTest, SaysWhyEachToolFailed) {
  WriteTool("eu-stack", "echo 'dwfl_linux_proc_attach: Operation not permitted' >&2; exit 2");
  WriteTool("gdb", "echo 'no libpython'");
  Start("exec sleep 600", Stack::SLEEPING);
  EXPECT_EQ(Collect().at(0).problem(),
            "eu-stack may not attach (see kernel.yama.ptrace_scope); gdb said \"no libpython\"");
}

TEST_F(StackCollectorTest, OverlappingRequestsShareOneLook) {
  WriteTool("gdb", "echo >> $0.runs; echo '#0  main () at a.c:3'");
  Start("exec sleep 600", Stack::SLEEPING);
  std::vector<Stack> first;
  collector->Collect(ranks, v1::Survey::STACKS,
                     [&](std::vector<Stack> stacks) { first = std::move(stacks); });
  EXPECT_EQ(Collect().at(0).frames_size(), 1);
  EXPECT_EQ(first.at(0).source(), "gdb");
  EXPECT_EQ(file_size(folder / "gdb.runs"), 1);
}

TEST_F(StackCollectorTest, DestructionEndsAndReapsAToolThatHangs) {
  WriteTool("gdb", "trap '' TERM; echo $$ > $0.pid; exec /bin/sleep 600");
  Start("exec sleep 600", Stack::SLEEPING);
  collector->Collect(ranks, v1::Survey::STACKS,
                     [](const auto&) { ADD_FAILURE() << "called back"; });
  pid_t tool = 0;
  ASSERT_TRUE(Eventually([&] { return !(std::ifstream(folder / "gdb.pid") >> tool).fail(); }));
  collector.reset();
  EXPECT_TRUE(Eventually([&] { return ::kill(tool, 0) != 0; }));
  Post(loop.Io(), [&] { loop.Stop(); });
  loop.Run();
}

}  // namespace
}  // namespace dslaunch
