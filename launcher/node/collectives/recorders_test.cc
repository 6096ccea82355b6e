#include "launcher/node/collectives/recorders.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/stat.h>

#include <future>

#include "launcher/base/fd.h"
#include "launcher/base/system_files.h"
#include "launcher/base/testing.h"

namespace dslaunch {
namespace {

constexpr Recorders::Ranks kTwoRanks = {.first = 0, .count = 2, .world_size = 2};

TEST(Recorders, AreTurnedOnUnlessTheUserHasChosen) {
  const ScratchFolder folder;
  const auto variables_with = [&](const Environment& inherited) {
    Environment variables;
    Recorders(folder.Path() / "r", inherited, kTwoRanks).PrepareRank(1, variables);
    return variables;
  };
  const std::string slot = "1:" + (folder.Path() / "r").string();
  EXPECT_EQ(variables_with({}), (Environment{{kRecorderVariable, slot}}));
  EXPECT_EQ(variables_with({{"TORCH_NCCL_TRACE_BUFFER_SIZE", "50"}}),
            (Environment{{kRecorderVariable, slot}}));
  EXPECT_EQ(variables_with({{"TORCH_FR_BUFFER_SIZE", "0"}}),
            (Environment{{kRecorderVariable, ""}}));
  EXPECT_TRUE(std::filesystem::is_empty(folder.Path()));
}

TEST(Recorders, UseTheUsersPipeAndLeaveTheirDumps) {
  const ScratchFolder folder;
  const std::string dump = ReadSystemFile("tests/dumps/gloo-2.10-waiting.pickle");
  const std::filesystem::path earlier = folder.Write("dump_1", dump);
  last_write_time(earlier, last_write_time(earlier) - std::chrono::seconds(5));
  const std::filesystem::path pipe = folder.Path() / "ask_0.pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  const UniqueFd listener(::open(pipe.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  {
    const Recorders recorders(folder.Path() / "r",
                              {{"TORCH_FR_DUMP_TEMP_FILE", folder.Path() / "dump_"},
                               {"TORCH_NCCL_DEBUG_INFO_PIPE_FILE", folder.Path() / "ask_"}},
                              kTwoRanks);
    auto reading = std::async(std::launch::async,
                              [&] { return recorders.ReadRunning({0, 1}, /*is_glance=*/true); });
    pollfd asked{.fd = listener.Get(), .events = POLLIN};
    ASSERT_EQ(::poll(&asked, 1, 60'000), 1);
    folder.Write("dump_0", dump);
    EXPECT_THAT(reading.get(), testing::ElementsAre(testing::Property(&v1::RankRecord::rank, 0)));
    EXPECT_TRUE(recorders.ReadFailed(0, {}));
    EXPECT_FALSE(recorders.ReadFailed(1, {})) << "it is of an earlier attempt";
    folder.Write("dump_1", dump);
    EXPECT_THAT(recorders.ReadRunning({1}, /*is_glance=*/true), testing::IsEmpty())
        << "nobody asked for it, so it may be another job's";
  }
  EXPECT_EQ(folder.Read("dump_0"), dump);
}

}  // namespace
}  // namespace dslaunch
