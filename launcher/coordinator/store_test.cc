#include "launcher/coordinator/store.h"

#include <gtest/gtest.h>

#include <random>

#include "dslaunch/dslaunch.h"
#include "launcher/wire/frames/rank_frame.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using rank_frame::Operation;

constexpr Clock::time_point kStart{};

class StoreTest : public testing::Test {
 protected:
  std::uint64_t Call(Rank rank, Operation operation, const std::vector<std::string>& arguments,
                     std::int64_t number = 0, std::int64_t timeout_ms = -1) {
    v1::StoreRequest request;
    request.set_id(++calls);
    request.set_rank(rank);
    request.set_operation(static_cast<std::uint32_t>(operation));
    request.mutable_arguments()->Assign(arguments.begin(), arguments.end());
    request.set_number(number);
    request.set_timeout_ms(timeout_ms);
    store.Handle(0, std::move(request), kStart);
    return calls;
  }

  std::uint64_t calls = 0;
  std::map<std::uint64_t, v1::StoreReply> replies;
  Store store{3, [this](NodeId, const v1::StoreReply& reply) {
                EXPECT_TRUE(replies.emplace(reply.id(), reply).second) << "answered twice";
              }};
};

TEST_F(StoreTest, AWaitEndsWithItsLastKey) {
  const auto wait = Call(0, Operation::kWait, {"a", "b"});
  Call(1, Operation::kSet, {"b", ""});
  EXPECT_FALSE(replies.contains(wait));
  Call(1, Operation::kAdd, {"a"}, 1);
  EXPECT_EQ(replies.at(wait).status(), DSLAUNCH_OK);
}

TEST_F(StoreTest, AddRefusesTextAndOverflowAndKeepsTheValue) {
  Call(0, Operation::kSet, {"text", "abc"});
  EXPECT_EQ(replies.at(Call(0, Operation::kAdd, {"text"}, 1)).value(),
            R"(cannot add 1 to key "text", which holds "abc")");
  Call(0, Operation::kAdd, {"n"}, INT64_MAX);
  EXPECT_EQ(replies.at(Call(0, Operation::kAdd, {"n"}, 1)).status(), DSLAUNCH_INVALID_ARGUMENT);
  EXPECT_EQ(replies.at(Call(0, Operation::kAdd, {"n"}, 0)).number(), INT64_MAX);
}

TEST_F(StoreTest, EachTimeoutAtABarrierBlamesOnlyTheRankThatNeverCame) {
  const auto first = Call(0, Operation::kBarrier, {"b"}, 0, 1000);
  const auto second = Call(1, Operation::kBarrier, {"b"}, 0, 2000);
  store.AdvanceTo(kStart + 1s - 1ms);
  EXPECT_TRUE(replies.empty());
  store.AdvanceTo(kStart + 2s);
  EXPECT_EQ(replies.at(first).value(), R"(timed out after 1 s at barrier "b", waiting for rank 2)");
  EXPECT_EQ(replies.at(second).value(),
            R"(timed out after 2 s at barrier "b", waiting for rank 2)");
}

TEST_F(StoreTest, ABarrierCanBeUsedAgain) {
  for (std::size_t round = 1; round <= 2; ++round) {
    Call(0, Operation::kBarrier, {"b"});
    Call(1, Operation::kBarrier, {"b"});
    EXPECT_EQ(replies.size(), 3 * (round - 1));
    Call(2, Operation::kBarrier, {"b"});
    EXPECT_EQ(replies.size(), 3 * round);
  }
}

TEST_F(StoreTest, BroadcastsUnderOneNameArriveInOrderEvenAfterTheRootHasLeft) {
  EXPECT_EQ(replies.at(Call(1, Operation::kBroadcast, {"id", ""}, 0, 0)).value(),
            R"(timed out after 0 ms waiting for rank 0 to broadcast "id")");
  Call(0, Operation::kBroadcast, {"id", "first"});
  Call(0, Operation::kBroadcast, {"id", "second"});
  store.OnRankFinished(0);
  EXPECT_EQ(replies.at(Call(1, Operation::kBroadcast, {"id", ""})).value(), "first");
  EXPECT_EQ(replies.at(Call(1, Operation::kBroadcast, {"id", ""})).value(), "second");
  EXPECT_EQ(replies.at(Call(1, Operation::kBroadcast, {"id", ""})).status(), DSLAUNCH_PEER_EXITED);
}

TEST_F(StoreTest, AnyMixOfCallsGetsExactlyOneReplyEach) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the same mix every time.
  std::mt19937 random(1);
  const auto below = [&](unsigned limit) { return static_cast<unsigned>(random() % limit); };
  for (int i = 0; i < 20'000; ++i) {
    std::vector<std::string> arguments(below(4));
    for (std::string& argument : arguments) argument = std::to_string(below(3));
    Call(below(4), static_cast<Operation>(below(13)), arguments, below(4), below(5));
    if (below(10) == 0) store.AdvanceTo(kStart + 1ms * below(5));
    if (i == 15'000) store.OnRankFinished(1);
  }
  store.AdvanceTo(kStart + 1s);
  EXPECT_EQ(replies.size(), calls);
  EXPECT_EQ(store.NextDeadline(), std::nullopt);
}

}  // namespace
}  // namespace dslaunch
