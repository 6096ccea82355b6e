#include "launcher/wire/streams/link.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "launcher/base/event_loop.h"

namespace dslaunch {
namespace {

/// One direction of a connection, which delivers only when told to.
struct Wire {
  std::deque<SharedPacket> in_flight;
  PacketStream::Events receiver;

  bool DeliverOne() {
    if (in_flight.empty()) return false;
    v1::Packet packet = *in_flight.front();
    in_flight.pop_front();
    receiver.on_packet(packet);
    return true;
  }
};

class WireStream final : public PacketStream {
 public:
  WireStream(Wire& outgoing, Wire& incoming) : outgoing_(&outgoing), incoming_(&incoming) {}
  void Listen(Events events) override { incoming_->receiver = std::move(events); }
  void Send(SharedPacket packet) override { outgoing_->in_flight.push_back(std::move(packet)); }

 private:
  Wire* outgoing_;
  Wire* incoming_;
};

struct End {
  void Send() {
    v1::FromAgent message;
    message.set_attempt(sent++);
    link.Send(Lane::kLogs, std::move(message));
  }

  std::uint32_t sent = 0;
  std::vector<std::uint32_t> received;
  EventLoop loop;
  Link link{loop.Io(),
            {.on_packet =
                 [this](v1::Packet& packet) {
                   for (const auto& message : packet.from_agent())
                     received.push_back(message.attempt());
                 },
             .on_acknowledged = [](Lane) {},
             .on_broken = [] {}}};
};

struct Pair {
  Pair() { Reconnect(); }

  /// Loses whatever is in flight.
  void Reconnect() {
    up = {};
    down = {};
    agent.link.Attach(Lane::kLogs, std::make_unique<WireStream>(up, down), {});
    coordinator.link.Attach(Lane::kLogs, std::make_unique<WireStream>(down, up), {});
  }

  void Settle() {
    agent.link.Flush();
    coordinator.link.Flush();
    while (up.DeliverOne() || down.DeliverOne()) {
    }
  }

  Wire up;
  Wire down;
  End agent;
  End coordinator;
};

std::vector<std::uint32_t> UpTo(std::uint32_t count) {
  std::vector<std::uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

TEST(Link, RandomBreaksLoseAndRepeatNothing) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Pair pair;
    const std::vector<std::function<void()>> steps = {
        [&] { pair.agent.Send(); },
        [&] { pair.coordinator.Send(); },
        [&] { pair.agent.link.Flush(); },
        [&] { pair.coordinator.link.Flush(); },
        [&] { pair.up.DeliverOne(); },
        [&] { pair.up.DeliverOne(); },
        [&] { pair.down.DeliverOne(); },
        [&] { pair.down.DeliverOne(); },
        [&] { pair.coordinator.link.HoldAcknowledgements(Lane::kLogs, random() % 2 == 0); },
        [&] {
          if (random() % 4 == 0) pair.Reconnect();
        }};
    for (int step = 0; step < 200; ++step) steps[random() % steps.size()]();
    pair.coordinator.link.HoldAcknowledgements(Lane::kLogs, false);
    pair.Settle();

    ASSERT_EQ(pair.coordinator.received, UpTo(pair.agent.sent)) << "seed " << seed;
    ASSERT_EQ(pair.agent.received, UpTo(pair.coordinator.sent)) << "seed " << seed;
    ASSERT_EQ(pair.agent.link.UnacknowledgedBytes(Lane::kLogs), 0) << "seed " << seed;
    ASSERT_EQ(pair.coordinator.link.UnacknowledgedBytes(Lane::kLogs), 0) << "seed " << seed;
  }
}

TEST(Link, AHeldLaneDeliversButGivesNoCredit) {
  Pair pair;
  pair.coordinator.link.HoldAcknowledgements(Lane::kLogs, true);
  pair.agent.Send();
  pair.Settle();
  pair.coordinator.Send();
  pair.Settle();
  EXPECT_EQ(pair.coordinator.received, UpTo(1));
  EXPECT_GT(pair.agent.link.UnacknowledgedBytes(Lane::kLogs), 0);

  pair.coordinator.link.HoldAcknowledgements(Lane::kLogs, false);
  pair.Settle();
  EXPECT_EQ(pair.agent.link.UnacknowledgedBytes(Lane::kLogs), 0);
}

TEST(Link, MessagesThatMayWaitLeaveTogetherAndAreAcknowledgedWithAHeartbeat) {
  Pair pair;
  pair.agent.link.Attach(Lane::kControl, std::make_unique<WireStream>(pair.up, pair.down), {});
  pair.coordinator.link.Attach(Lane::kControl, std::make_unique<WireStream>(pair.down, pair.up),
                               {});
  pair.Settle();
  for (int i = 0; i < 3; ++i) pair.agent.link.Send(Lane::kControl, v1::FromAgent(), Haste::kSoon);
  EXPECT_TRUE(pair.up.in_flight.empty());

  // Timers run in the order of their times, so this comes after the link's own.
  Timer later(pair.agent.loop.Io());
  later.StartAfter(Duration(50), [&] { pair.agent.loop.Stop(); });
  pair.agent.loop.Run();
  ASSERT_EQ(pair.up.in_flight.size(), 1);
  pair.Settle();
  EXPECT_EQ(pair.coordinator.received.size(), 3);
  EXPECT_GT(pair.agent.link.UnacknowledgedBytes(Lane::kControl), 0);

  pair.coordinator.link.SendHeartbeat(0);
  pair.Settle();
  EXPECT_EQ(pair.agent.link.UnacknowledgedBytes(Lane::kControl), 0);
}

/// It holds everything back until it goes alone.
struct StuckGate final : LinkGate {
  void Introduce(v1::Greeting& /*greeting*/) const override {}
  [[nodiscard]] std::uint64_t FirstNumber() const override { return 0; }
  [[nodiscard]] bool IsInOffice() const override { return false; }
  [[nodiscard]] bool IsAlone() const override { return is_alone; }
  void WhenCommitted(std::function<void()> done) override { held.push_back(std::move(done)); }
  void WhenStored(std::function<void()> done) override { held.push_back(std::move(done)); }
  [[nodiscard]] std::uint64_t Cause() const override { return 1; }
  [[nodiscard]] bool IsReplaying() const override { return false; }

  bool is_alone = false;
  std::vector<std::function<void()>> held;
};

TEST(Link, AnOrderHasTheSameSerialInAReplayThatLeavesOutTheStoresReplies) {
  EventLoop loop;
  StuckGate gate;
  Link first(loop.Io(), {}, &gate);
  Link replay(loop.Io(), {}, &gate);
  first.Send(Lane::kStore, v1::FromCoordinator());
  for (Link* link : {&first, &replay}) link->Send(Lane::kControl, v1::FromCoordinator());
  EXPECT_EQ(first.Undelivered(Lane::kControl).at(0).serial(),
            replay.Undelivered(Lane::kControl).at(0).serial());
}

TEST(Link, ACoordinatorThatGoesAloneSaysSoBeforeAnyOrderAndRenewsNoLease) {
  EventLoop loop;
  StuckGate gate;
  Wire outgoing;
  Wire incoming;
  Link link(loop.Io(), {}, &gate);
  link.Attach(Lane::kControl, std::make_unique<WireStream>(outgoing, incoming), {});
  v1::FromCoordinator order;
  order.mutable_start();
  link.Send(Lane::kControl, order);
  link.Flush();
  ASSERT_EQ(outgoing.in_flight.size(), 1);  // The greeting.

  gate.is_alone = true;
  gate.held.at(0)();
  link.SendHeartbeat(1);

  ASSERT_EQ(outgoing.in_flight.size(), 3);
  EXPECT_TRUE(outgoing.in_flight[1]->from_coordinator(0).has_succession());
  EXPECT_TRUE(outgoing.in_flight[2]->from_coordinator(0).has_start());
}

}  // namespace
}  // namespace dslaunch
