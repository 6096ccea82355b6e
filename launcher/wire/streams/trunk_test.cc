#include "launcher/wire/streams/trunk.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <boost/asio/io_context.hpp>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "launcher/wire/streams/testing.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<std::string>;

SharedPacket Saying(const std::string& text) {
  auto packet = std::make_shared<v1::Packet>();
  packet->add_from_coordinator()->set_announcement(text);
  return packet;
}

/// The far end of a trunk, which writes down all that it hears.
struct FarEnd {
  FarEnd() {
    auto [one, other] = MemoryStream::MakePair(io);
    wire = std::move(one);
    trunk.emplace(io, std::move(other),
                  Trunk::Events{.on_strand = [this](auto strand) { Take(std::move(strand)); },
                                .on_note = [this](auto& note) { heard.push_back("note " + note); },
                                .on_closed = [this] { heard.emplace_back("trunk closed"); }});
  }

  void Take(std::unique_ptr<PacketStream> strand) {
    const std::string name = std::to_string(strands.size());
    strand->Listen({.on_packet =
                        [this, name](const v1::Packet& packet) {
                          for (const auto& message : packet.from_coordinator()) {
                            heard.push_back(name + " " + message.announcement());
                          }
                        },
                    .on_closed = [this, name] { heard.push_back(name + " closed"); }});
    strands.push_back(std::move(strand));
  }

  std::unique_ptr<Trunk> MakeNearEnd() {
    return std::make_unique<Trunk>(io, std::move(wire), Trunk::Events{.on_closed = [] {}});
  }

  const Words& Settle() {
    io.restart();
    io.run();
    return heard;
  }

  boost::asio::io_context io;
  std::unique_ptr<PacketStream> wire;
  std::optional<Trunk> trunk;
  std::vector<std::unique_ptr<PacketStream>> strands;
  Words heard;
};

RC_GTEST_PROP(Trunk, EverythingArrivesOnceAndInOrder,
              (const std::vector<std::tuple<std::uint8_t, std::uint8_t, std::string>>& steps)) {
  FarEnd far;
  const auto near = far.MakeNearEnd();
  std::vector<std::unique_ptr<PacketStream>> strands;
  Words sent;
  for (const auto& [action, which, text] : steps) {
    const std::size_t index = which % (strands.size() + 1);
    if (index == strands.size()) {
      strands.push_back(near->OpenStrand());
    } else if (!strands[index]) {
      near->SendNote(text);
      sent.push_back("note " + text);
    } else if (action % 8 == 0) {
      strands[index].reset();
      sent.push_back(std::to_string(index) + " closed");
    } else {
      const std::string body = text + std::string(action % 8 == 1 ? 100'000 : 0, 'x');
      strands[index]->Send(Saying(body));
      sent.push_back(std::to_string(index) + " " + body);
    }
    if (action % 5 == 0) far.Settle();
  }
  RC_ASSERT(far.Settle() == sent);
}

RC_GTEST_PROP(Trunk, ASoundStrandOutlivesAnyOtherPieces,
              (const std::vector<std::tuple<std::uint8_t, std::uint8_t, std::string>>& pieces)) {
  FarEnd far;
  const auto packet = std::make_shared<v1::Packet>();
  const auto add = [&](int kind, std::uint64_t strand, const std::string& content) {
    v1::Bundle::Piece& piece = *packet->mutable_bundle()->add_pieces();
    piece.set_kind(static_cast<v1::Bundle::Piece::Kind>(kind));
    piece.set_strand(strand);
    piece.set_content(content);
  };
  add(v1::Bundle::Piece::OPEN, 1, "");
  for (const auto& [kind, strand, content] : pieces) add(kind % 6, 2 + (strand % 4U), content);
  add(v1::Bundle::Piece::PACKET, 1, Saying("last")->SerializeAsString());
  far.wire->Send(packet);
  RC_ASSERT(far.Settle().back() == "0 last");
}

TEST(Trunk, WhatWasSentArrivesBeforeItsEndClosesEveryStrand) {
  FarEnd far;
  auto near = far.MakeNearEnd();
  near->SetPace({.packet = 1h, .heartbeat = 1h});
  const auto strand = near->OpenStrand();
  bool is_closed = false;
  strand->Listen({.on_packet = [](v1::Packet&) {}, .on_closed = [&] { is_closed = true; }});
  strand->Send(Saying("last"));

  near.reset();
  EXPECT_FALSE(is_closed);
  strand->Send(Saying("too late"));

  EXPECT_THAT(far.Settle(), testing::ElementsAre("0 last", "trunk closed", "0 closed"));
  EXPECT_TRUE(is_closed);
}

TEST(Trunk, HeartbeatsWaitForAPacketAndShareItsBundle) {
  boost::asio::io_context io;
  auto [one, other] = MemoryStream::MakePair(io);
  std::vector<int> sizes;
  other->Listen({.on_packet = [&](auto& packet) { sizes.push_back(packet.bundle().pieces_size()); },
                 .on_closed = [] {}});
  Trunk trunk(io, std::move(one), {});
  trunk.SetPace({.heartbeat = 1h});
  const auto strand = trunk.OpenStrand();
  io.run();
  const auto heartbeat = std::make_shared<v1::Packet>();
  heartbeat->mutable_heartbeat();

  for (int beat = 0; beat < 10; ++beat) {
    strand->Send(heartbeat);
    io.restart();
    io.poll();
  }
  strand->Send(Saying("urgent"));
  io.run();

  EXPECT_THAT(sizes, testing::ElementsAre(1, 11));
}

}  // namespace
}  // namespace dslaunch
