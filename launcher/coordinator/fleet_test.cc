#include "launcher/coordinator/fleet.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "launcher/base/event_loop.h"
#include "launcher/wire/streams/greeting.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

/// Lets the test hand connections in.
class OpenDoor final : public Reach {
 public:
  OpenDoor(Events& events, std::function<void()> on_reconnect)
      : events_(&events), on_reconnect_(std::move(on_reconnect)) {}
  void Start(Events events) override { *events_ = std::move(events); }
  void Reconnect(NodeId /*node*/) override { on_reconnect_(); }
  [[nodiscard]] std::string DescribeWait(NodeId /*node*/) const override { return "nobody came"; }
  void Close(std::function<void()> done) override { done(); }

 private:
  Events* events_;
  std::function<void()> on_reconnect_;
};

/// A fleet of two nodes, and agents that speak to it over real gRPC.
class FleetTest : public testing::Test {
 protected:
  explicit FleetTest(Duration timeout = 1h) {
    Fleet::Options options{.job_name = "job", .start_timeout = 1h, .heartbeat_timeout = timeout};
    options.groups.push_back(
        {.reach = std::make_unique<OpenDoor>(door, [this] { on_reconnect(); }), .nodes = {0, 1}});
    fleet.emplace(loop.Io(), std::move(options),
                  Fleet::Events{.on_admitted = [this](NodeId n, auto&) { admitted.push_back(n); },
                                .on_message = [](NodeId, v1::FromAgent&) {},
                                .on_lost = [](NodeId, auto& why) { ADD_FAILURE() << why; }});
  }

  static v1::Packet Greeting(NodeId node, const std::string& agent_id) {
    v1::Packet packet;
    *packet.mutable_greeting() = MakeGreeting();
    packet.mutable_greeting()->set_job_name("job");
    packet.mutable_greeting()->set_agent_id(agent_id);
    packet.mutable_greeting()->set_node(node);
    return packet;
  }

  std::unique_ptr<PacketStream> OpenControlLane() {
    auto [ours, theirs] = MakeSocketPair();
    door.on_connection(std::move(theirs));
    return std::move(
        OpenLanes(loop.Io(), std::move(ours), std::array{Lane::kControl})[Lane::kControl]);
  }

  void RunAtMost(Duration time) {
    Timer deadline(loop.Io());
    deadline.StartAfter(time, [&] { loop.Stop(); });
    loop.Run();
  }

  std::string AnswerTo(v1::Packet packet) {
    return AnswerTo(std::move(packet), *OpenControlLane());
  }

  /// "welcome", a refusal's reason, or "closed".
  std::string AnswerTo(v1::Packet packet, PacketStream& stream) {
    std::string answer = "no answer";
    const auto settle = [&](const std::string& text) {
      answer = text;
      loop.Stop();
    };
    stream.Listen({.on_packet =
                       [&](v1::Packet& reply) {
                         settle(reply.has_greeting() ? "welcome" : reply.refusal().reason());
                       },
                   .on_closed = [&] { settle("closed"); }});
    stream.Send(std::make_shared<v1::Packet>(std::move(packet)));
    RunAtMost(60s);
    stream.Listen({.on_packet = [](v1::Packet&) {}, .on_closed = [] {}});
    return answer;
  }

  EventLoop loop;
  Reach::Events door;
  std::function<void()> on_reconnect = [] {};
  std::vector<NodeId> admitted;
  std::optional<Fleet> fleet;
};

TEST_F(FleetTest, AnAgentMayComeBackButNoOtherMayTakeItsPlace) {
  EXPECT_EQ(AnswerTo(Greeting(1, "first")), "welcome");
  EXPECT_EQ(AnswerTo(Greeting(1, "first")), "welcome");
  EXPECT_THAT(AnswerTo(Greeting(1, "second")), HasSubstr("node rank 1 is taken"));
  fleet->Drop(1);
  EXPECT_THAT(AnswerTo(Greeting(1, "first")), HasSubstr("given up as lost"));
  EXPECT_THAT(admitted, ElementsAre(1));
}

TEST_F(FleetTest, StrangersAreRefusedAndTheRightAgentStillGetsIn) {
  v1::Packet other_job = Greeting(0, "a");
  other_job.mutable_greeting()->set_job_name("other");
  EXPECT_THAT(AnswerTo(other_job), HasSubstr("another job meets here"));

  v1::Packet older = Greeting(0, "b");
  older.mutable_greeting()->set_version("0.0.1");
  older.mutable_greeting()->clear_protocol();
  EXPECT_THAT(AnswerTo(older), testing::AllOf(HasSubstr("dslaunch 0.0.1"),
                                              HasSubstr("dslaunch " + MakeGreeting().version())));

  v1::Packet oversized = Greeting(0, "c");
  oversized.mutable_greeting()->mutable_host_name()->resize(kMaxPacketSize);
  EXPECT_EQ(AnswerTo(std::move(oversized)), "closed");

  v1::Packet no_greeting;
  no_greeting.add_from_agent()->mutable_idle();
  EXPECT_EQ(AnswerTo(no_greeting), "closed");

  EXPECT_EQ(AnswerTo(Greeting(0, "d")), "welcome");
  EXPECT_THAT(admitted, ElementsAre(0));
}

TEST_F(FleetTest, AnAgentWhoseOtherLanesAreOnTheirWayIsNotDialledAgain) {
  on_reconnect = [] { ADD_FAILURE() << "a second connection was asked for"; };
  const auto control = OpenControlLane();
  ASSERT_EQ(AnswerTo(Greeting(0, "a"), *control), "welcome");
  RunAtMost(HeartbeatInterval(1h));  // The fleet's next check is due before this is over.
}

class ImpatientFleetTest : public FleetTest {
 protected:
  ImpatientFleetTest() : FleetTest(4s) {}
};

TEST_F(ImpatientFleetTest, AnAgentWhoseOtherLanesNeverComeIsDialledAgainThoughItIsHeard) {
  bool was_dialled = false;
  on_reconnect = [&] { was_dialled = true; };
  const auto control = OpenControlLane();
  ASSERT_EQ(AnswerTo(Greeting(0, "a"), *control), "welcome");
  const auto heartbeat = std::make_shared<v1::Packet>();
  heartbeat->mutable_heartbeat();
  for (int beat = 0; beat < 600 && !was_dialled; ++beat) {
    control->Send(heartbeat);
    RunAtMost(100ms);
  }
  EXPECT_TRUE(was_dialled);
}

}  // namespace
}  // namespace dslaunch
