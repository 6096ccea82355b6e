#include "launcher/coordinator/node_reports.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace dslaunch {
namespace {

NodeReports ReportsOfAFailure(std::uint32_t node_count, std::uint32_t ranks_per_node) {
  v1::Report report;
  report.mutable_cause()->set_message("rank 0 failed");
  report.set_world_size(node_count * ranks_per_node);
  for (Rank rank = 0; rank < report.world_size(); ++rank) report.add_ranks()->set_rank(rank);
  std::vector<Member> members;
  members.reserve(node_count);
  for (NodeId node = 0; node < node_count; ++node) {
    members.push_back(
        {.node = node, .first_rank = node * ranks_per_node, .rank_count = ranks_per_node});
  }
  return {report, members};
}

TEST(NodeReports, AreWholeUpToTheLimit) {
  const v1::Report report = ReportsOfAFailure(128, 4).For(5);
  EXPECT_EQ(report.ranks_size(), 512);
  EXPECT_EQ(report.cause().message(), "rank 0 failed");
}

TEST(NodeReports, HoldOnlyTheNodesOwnRanksPastIt) {
  const NodeReports reports = ReportsOfAFailure(129, 4);
  const v1::Report report = reports.For(128);
  ASSERT_EQ(report.ranks_size(), 4);
  EXPECT_EQ(report.ranks(0).rank(), 512);
  EXPECT_EQ(report.world_size(), 516);
  EXPECT_THAT(report.cause().message(), testing::HasSubstr("Only this node's ranks"));
  EXPECT_EQ(reports.For(129).ranks_size(), 0) << "a spare has none";
}

}  // namespace
}  // namespace dslaunch
