#include "launcher/model/council/spread.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <vector>

namespace dslaunch {
namespace {

using testing::ElementsAre;

/// Returns the number of changes.
int Settle(NodeSeats& seats, std::set<NodeId>& candidates) {
  int changes = 0;
  while (const auto change = SpreadCouncil(seats, candidates)) {
    if (++changes > 100) break;
    seats.taken.insert(candidates.extract(change->entrant));
    if (change->leaver) candidates.insert(seats.taken.extract(*change->leaver));
  }
  return changes;
}

std::set<NodeId> NodesFrom(NodeId first, std::size_t count) {
  std::set<NodeId> nodes;
  while (nodes.size() < count) nodes.insert(first++);
  return nodes;
}

TEST(Spread, TheCouncilReachesFromTheFirstNodeToTheLast) {
  NodeSeats beside_a_login_node{.count = 4};
  std::set<NodeId> candidates = NodesFrom(0, 100);
  EXPECT_EQ(Settle(beside_a_login_node, candidates), 4);
  EXPECT_THAT(beside_a_login_node.taken, ElementsAre(0, 33, 66, 99));

  NodeSeats led_by_a_node{.count = 5, .taken = {0}, .leader = 0};
  candidates = NodesFrom(1, 100);
  EXPECT_EQ(Settle(led_by_a_node, candidates), 4);
  EXPECT_THAT(led_by_a_node.taken, ElementsAre(0, 25, 50, 75, 100));
}

TEST(Spread, AJobThatGrowsMovesItsCouncilSeldomAndNoQuarterOfItHasThreeMembers) {
  NodeSeats seats{.count = 5, .taken = {0}, .leader = 0};
  std::set<NodeId> candidates;
  int changes = 0;
  for (NodeId last = 1; last < 10'000; ++last) {
    candidates.insert(last);
    changes += Settle(seats, candidates);
    const std::vector<NodeId> members(seats.taken.begin(), seats.taken.end());
    for (std::size_t index = 2; index < members.size(); ++index) {
      ASSERT_GE(4 * (members[index] - members[index - 2]), last);
    }
  }
  EXPECT_LT(changes, 200);  // They grow with the logarithm of the size.
}

TEST(Spread, WhateverNodesAreLeftItSettlesFullAndKeepsItsLeader) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto any_node = [&] { return static_cast<NodeId>(random() % (2U << (seed % 9))); };
    const NodeId leader = any_node();
    NodeSeats seats{.count = 1 + (seed % 5), .taken = {leader}, .leader = leader};
    for (auto more = random() % seats.count; more > 0; --more) seats.taken.insert(any_node());
    std::set<NodeId> candidates;
    for (auto more = random() % 12; more > 0; --more) {
      if (const NodeId node = any_node(); !seats.taken.contains(node)) candidates.insert(node);
    }
    const std::size_t nodes = seats.taken.size() + candidates.size();

    ASSERT_LE(Settle(seats, candidates), 2 * seats.count);
    ASSERT_EQ(seats.taken.size(), std::min(nodes, seats.count));
    ASSERT_TRUE(seats.taken.contains(leader));
  }
}

}  // namespace
}  // namespace dslaunch
