#include "launcher/wire/streams/socket_lanes.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "launcher/base/event_loop.h"
#include "launcher/base/timer.h"

namespace dslaunch {
namespace {

/// The receiving end of a socket pair. It notes each packet by its size, and a lane's end as -1.
struct LaneReceiver {
  LaneReceiver() {
    auto [ours, theirs] = MakeSocketPair();
    other_end = std::move(theirs);
    lanes = OpenSocketLanes(loop.Io(), std::move(ours));
    for (const Lane lane : kLanes) {
      lanes[lane]->Listen({.on_packet =
                               [this, lane](v1::Packet& packet) {
                                 Note(lane, std::ssize(packet.greeting().host_name()));
                               },
                           .on_closed = [this, lane] { Note(lane, -1); }});
    }
  }

  void Note(Lane lane, long size) {
    heard[lane].push_back(size);
    order.push_back(lane);
    if (is_done()) loop.Stop();
  }

  void RunUntil(std::function<bool()> condition) {
    is_done = std::move(condition);
    Timer deadline(loop.Io());
    deadline.StartAfter(std::chrono::seconds(60), [this] { loop.Stop(); });
    loop.Run();
  }

  [[nodiscard]] bool HaveAllEnded() const {
    return std::ranges::count_if(heard, [](auto& lane) { return lane.second.back() == -1; }) ==
           std::ssize(kLanes);
  }

  EventLoop loop;
  UniqueFd other_end;
  Lanes lanes;
  std::map<Lane, std::vector<long>> heard;
  std::vector<Lane> order;
  std::function<bool()> is_done;
};

SharedPacket PacketOfSize(long size) {
  auto packet = std::make_shared<v1::Packet>();
  if (size > 0) {
    packet->mutable_greeting()->set_host_name(std::string(static_cast<std::size_t>(size), 'x'));
  }
  return packet;
}

RC_GTEST_PROP(SocketLanes, EachLaneArrivesWholeAndInOrder, ()) {
  const auto sizes = rc::gen::oneOf(rc::gen::inRange(0L, 40L), rc::gen::inRange(0L, 300'000L));
  const auto sent = *rc::gen::resize(
      20, rc::gen::nonEmpty(rc::gen::container<std::vector<std::pair<Lane, long>>>(
              rc::gen::pair(rc::gen::elementOf(kLanes), rc::gen::resize(100, sizes)))));
  LaneReceiver receiver;
  Lanes sender = OpenSocketLanes(receiver.loop.Io(), std::move(receiver.other_end));
  std::map<Lane, std::vector<long>> expected;
  for (const auto& [lane, size] : sent) {
    sender[lane]->Send(PacketOfSize(size));
    expected[lane].push_back(size);
  }
  receiver.RunUntil([&] { return receiver.order.size() == sent.size(); });
  RC_ASSERT(receiver.heard == expected);
}

RC_GTEST_PROP(SocketLanes, AnyBytesAndThenTheEndCloseEachLaneOnce, (const std::string& bytes)) {
  LaneReceiver receiver;
  RC_ASSERT(WriteAll(receiver.other_end.Get(), bytes) == 0);
  receiver.other_end.Reset();
  receiver.RunUntil([&] { return receiver.HaveAllEnded(); });
  for (const Lane lane : kLanes) RC_ASSERT(std::ranges::count(receiver.heard[lane], -1) == 1);
}

TEST(SocketLanes, AnOrderOvertakesABacklogOfLogsAndALaneEndsAfterWhatItSent) {
  constexpr long kLarge = 4 << 20;
  LaneReceiver receiver;
  Lanes sender = OpenSocketLanes(receiver.loop.Io(), std::move(receiver.other_end));
  for (int i = 0; i < 2; ++i) sender[Lane::kLogs]->Send(PacketOfSize(kLarge));
  sender.erase(Lane::kLogs);
  sender[Lane::kControl]->Send(PacketOfSize(1));

  receiver.RunUntil([&] { return receiver.order.size() == 4; });

  EXPECT_THAT(receiver.order,
              testing::ElementsAre(Lane::kLogs, Lane::kControl, Lane::kLogs, Lane::kLogs));
  EXPECT_THAT(receiver.heard[Lane::kLogs], testing::ElementsAre(kLarge, kLarge, -1));
}

TEST(SocketLanes, AnOversizedPacketClosesThemAll) {
  LaneReceiver receiver;
  Lanes sender = OpenSocketLanes(receiver.loop.Io(), std::move(receiver.other_end));
  sender[Lane::kStore]->Send(PacketOfSize(kMaxPacketSize));

  receiver.RunUntil([&] { return receiver.HaveAllEnded(); });

  for (const Lane lane : kLanes) EXPECT_THAT(receiver.heard[lane], testing::ElementsAre(-1));
}

}  // namespace
}  // namespace dslaunch
