#include "launcher/node/collectives/rank_record.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "launcher/base/system_files.h"
#include "launcher/node/collectives/dump_files.h"
#include "launcher/node/collectives/pickle.h"

namespace dslaunch {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::IsEmpty;

std::vector<std::string> CallsOf(const v1::GroupRecord& group) {
  std::vector<std::string> calls;
  for (const v1::Collective& call : group.calls()) {
    calls.push_back(fmt::format("{}{} {} {}{}", call.is_p2p() ? "p" : "#", call.number(),
                                call.name(), call.inputs(), call.is_done() ? "" : " waits"));
  }
  return calls;
}

RankDumps Recorded(const std::string& name) { return {.gloo = LoadDump("tests/dumps/" + name)}; }

class GlooDump : public testing::TestWithParam<std::string> {};

TEST_P(GlooDump, ShowsTheLastCallsOfEachGroup) {
  const v1::RankRecord record = MakeRankRecord(0, 2, Recorded(GetParam())).value();
  ASSERT_EQ(record.groups_size(), 2);
  const v1::GroupRecord& world = record.groups(0);
  EXPECT_TRUE(world.is_whole_job());
  EXPECT_EQ(world.last_called(), 10U);
  EXPECT_THAT(CallsOf(world),
              ElementsAre("#7 all_reduce Float[4,128]", "#8 all_reduce Float[4,128]",
                          "#9 all_reduce Float[4,128]", "#10 broadcast Long[3]"));
  const v1::GroupRecord& pair = record.groups(1);
  EXPECT_EQ(pair.name(), "1");
  EXPECT_EQ(pair.description(), "pair");
  EXPECT_FALSE(pair.is_whole_job());
  EXPECT_THAT(pair.ranks(), IsEmpty());
  ASSERT_THAT(CallsOf(pair),
              ElementsAre("#1 all_reduce Float[4,128]", "#2 all_reduce Float[4,128] waits"));
  std::vector<std::string> functions;
  for (const v1::StackFrame& frame : pair.calls(1).frames()) functions.push_back(frame.function());
  EXPECT_EQ(fmt::to_string(fmt::join(functions, " ")),
            GetParam().ends_with(".json") ? "" : "step <module>");
}

INSTANTIATE_TEST_SUITE_P(Recorded, GlooDump,
                         testing::Values("gloo-2.10-waiting.pickle", "gloo-2.10-waiting.json",
                                         "gloo-2.13-waiting.pickle", "gloo-2.13-waiting.json"));

TEST(RankRecord, ASecondInitStartsAgain) {
  const auto record = MakeRankRecord(0, 2, Recorded("gloo-2.13-second-init.json")).value();
  EXPECT_EQ(record.groups(0).last_called(), 1U);
  EXPECT_THAT(CallsOf(record.groups(0)), ElementsAre("#1 all_reduce Float[4,128]"));
}

TEST(RankRecord, LiveGroupsAddRanksAndUnusedGroups) {
  RankDumps dumps = Recorded("gloo-2.13-waiting.pickle");
  dumps.live_groups = ReadJsonDump(R"([
      {"name": "0", "desc": "default_pg", "backend": "gloo", "ranks": "[0, 1, 2]", "is_unused": true},
      {"name": "1", "desc": "pair", "backend": "gloo", "ranks": "[2, 0]", "is_unused": false},
      {"name": "2", "desc": "idle", "backend": "gloo", "ranks": "[0]", "is_unused": true}])");
  const v1::RankRecord record = MakeRankRecord(0, 3, dumps).value();
  ASSERT_EQ(record.groups_size(), 3);
  EXPECT_EQ(record.groups(0).last_called(), 0U) << "its entries are from before a second init";
  EXPECT_THAT(record.groups(0).ranks(), IsEmpty());
  EXPECT_THAT(record.groups(1).ranks(), ElementsAre(0, 2));
  EXPECT_EQ(record.groups(1).last_called(), 2U);
  EXPECT_EQ(record.groups(2).description(), "idle");
}

TEST(RankRecord, AGlooCollectiveThatFailedIsNotDone) {
  const std::string error =
      "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer";
  EXPECT_FALSE(TellOfAFailedGlooCollective(std::vector<std::string>{"ValueError: no"}));
  EXPECT_FALSE(TellOfAFailedGlooCollective(
      std::vector<std::string>{R"(File "distributed_c10d.py", line 9, in recv)", error}));
  RankDumps dumps = Recorded("gloo-2.13-second-init.json");
  dumps.gloo_has_failed = TellOfAFailedGlooCollective(std::vector{error});
  EXPECT_THAT(CallsOf(MakeRankRecord(0, 2, dumps).value().groups(0)),
              ElementsAre("#1 all_reduce Float[4,128] waits"));
}

RC_GTEST_PROP(RankRecord, ADamagedDumpIsRefusedOrGivesASmallRecord, (char byte)) {
  std::string dump = ReadSystemFile("tests/dumps/gloo-2.13-waiting.pickle");
  dump[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, dump.size()))] = byte;
  try {
    const auto record = MakeRankRecord(0, 2, {.gloo = ReadPickle(dump), .nccl = ReadPickle(dump)});
    RC_ASSERT(!record || record->ByteSizeLong() < 2 * dump.size());
  } catch (const UnreadableDump& error) {
    RC_ASSERT(std::string(error.what()).starts_with("at byte "));
  }
}

// NCCL's entries follow PyTorch's source, and were not recorded.
const json kScheduled = {{"state", "scheduled"}, {"retired", false}};
const json kCompleted = {{"state", "completed"}, {"retired", true}};

json NcclEntry(const std::string& name, int number, int p2p_number, const json& state) {
  json entry = {{"pg_id", 0},
                {"process_group", json::array({"0", "default_pg"})},
                {"collective_seq_id", number},
                {"p2p_seq_id", p2p_number},
                {"profiling_name", "nccl:" + name},
                {"is_p2p", name.starts_with("send") || name.starts_with("recv")},
                {"input_sizes", json::parse(name == "coalesced" ? "[]" : "[[8]]")},
                {"input_dtypes", json::parse(name == "coalesced" ? "[]" : R"(["Half"])")},
                {"time_created_ns", 0},
                {"timeout_ms", 600'000}};
  entry.update(state);
  return entry;
}

v1::GroupRecord NcclGroup(const std::vector<json>& entries, bool has_failed = true) {
  const json dump = {{"entries", entries}};
  return MakeRankRecord(0, 2, {.nccl = ReadJsonDump(dump.dump()), .has_failed = has_failed})
      .value()
      .groups(0);
}

std::optional<v1::RankRecord> WithNcclConfig(Rank rank, std::uint32_t world_size,
                                             const std::string& description,
                                             const std::vector<Rank>& ranks) {
  json dump;
  dump["pg_config"]["5"] = {
      {"name", "5"}, {"desc", description}, {"ranks", fmt::format("[{}]", fmt::join(ranks, ", "))}};
  return MakeRankRecord(rank, world_size, {.nccl = ReadJsonDump(dump.dump())});
}

TEST(NcclDump, KeepsTheFirstCallsThatWait) {
  std::vector<json> entries = {NcclEntry("broadcast", 1, 0, kCompleted)};
  for (int number = 2; number <= 9; ++number) {
    entries.push_back(NcclEntry("all_reduce", number, 0, kScheduled));
  }
  const v1::GroupRecord group = NcclGroup(entries);
  EXPECT_EQ(group.name(), "0/nccl");
  EXPECT_EQ(group.last_called(), 9U);
  EXPECT_THAT(CallsOf(group),
              ElementsAre("#1 broadcast Half[8]", "#2 all_reduce Half[8] waits",
                          "#3 all_reduce Half[8] waits", "#4 all_reduce Half[8] waits",
                          "#5 all_reduce Half[8] waits"));
}

TEST(NcclDump, ACallThatTimedOutIsNotDone) {
  const auto is_done = [](const json& state) {
    return NcclGroup({NcclEntry("all_reduce", 1, 0, state)}).calls(0).is_done();
  };
  EXPECT_FALSE(is_done({{"state", "started"}, {"retired", true}}));
  EXPECT_FALSE(
      is_done({{"state", "completed"}, {"time_discovered_completed_ns", 660'000'000'000}}));
  EXPECT_TRUE(is_done({{"state", "completed"}, {"time_discovered_completed_ns", 5'000'000}}));
}

TEST(NcclDump, OnlyAWatchdogAbortsACall) {
  const json late = {{"state", "completed"}, {"time_discovered_completed_ns", 660'000'000'000}};
  const std::vector<json> aborted = {NcclEntry("all_reduce", 1, 0, kCompleted),
                                     NcclEntry("all_reduce", 2, 0, late),
                                     NcclEntry("all_reduce", 3, 0, {{"state", "completed"}})};
  EXPECT_THAT(CallsOf(NcclGroup(aborted)), testing::Contains("#2 all_reduce Half[8] waits"));
  const auto all_done = testing::Each(testing::Not(testing::EndsWith("waits")));
  EXPECT_THAT(CallsOf(NcclGroup(aborted, /*has_failed=*/false)), all_done);
  EXPECT_THAT(CallsOf(NcclGroup(
                  {NcclEntry("all_reduce", 1, 0, late), NcclEntry("all_reduce", 2, 0, late)})),
              all_done);
}

TEST(NcclDump, CoalescedOperationsTakeTheStateOfTheirBatch) {
  const v1::GroupRecord group = NcclGroup({
      NcclEntry("coalesced", 3, 1, kCompleted),
      NcclEntry("send 0->1", 3, 2, kScheduled),
      NcclEntry("recv 0<-1", 3, 2, kScheduled),
      NcclEntry("coalesced", 3, 2, kCompleted),
      NcclEntry("_broadcast_oop", 4, 2, kScheduled),
      NcclEntry("_broadcast_oop", 4, 2, kScheduled),
      NcclEntry("coalesced", 4, 2, kCompleted),
      NcclEntry("allreduce_coalesced", 5, 2, kCompleted),
      NcclEntry("recv 0<-1", 5, 3, kScheduled),
  });
  EXPECT_EQ(group.last_called(), 5U);
  EXPECT_THAT(CallsOf(group),
              ElementsAre("p2 send 0->1 Half[8]", "p2 recv 0<-1 Half[8]",
                          "#4 _broadcast_oop Half[8], Half[8]", "#5 allreduce_coalesced Half[8]",
                          "p3 recv 0<-1 Half[8] waits"));
}

TEST(NcclDump, ACallBeforeOneThatIsDoneDoesNotWait) {
  EXPECT_THAT(CallsOf(NcclGroup({NcclEntry("all_reduce", 1, 0, kScheduled),
                                 NcclEntry("all_reduce", 2, 0, kCompleted)})),
              ElementsAre("#1 all_reduce Half[8]", "#2 all_reduce Half[8]"));
}

TEST(NcclDump, FewRanksListALargeGroup) {
  std::vector<Rank> members(100);
  std::iota(members.begin(), members.end(), 0);
  std::vector<Rank> listers;
  for (const Rank rank : members) {
    const v1::GroupRecord group = WithNcclConfig(rank, 200, "mesh_dp", members).value().groups(0);
    if (group.ranks_size() > 0) listers.push_back(rank);
  }
  EXPECT_THAT(listers, ElementsAre(0, 1, 98, 99));
  const v1::GroupRecord whole = WithNcclConfig(0, 100, "mesh_dp", members).value().groups(0);
  EXPECT_TRUE(whole.is_whole_job());
  EXPECT_THAT(whole.ranks(), IsEmpty());
}

TEST(NcclDump, GroupsOfAnotherJobGiveNoRecord) {
  EXPECT_FALSE(WithNcclConfig(0, 4, "default_pg", {0}));
  EXPECT_FALSE(WithNcclConfig(3, 4, "mesh_tp", {0, 1}));
  EXPECT_FALSE(WithNcclConfig(0, 4, "mesh_tp", {0, 4}));
}

}  // namespace
}  // namespace dslaunch
