#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "launcher/link/stream.h"

namespace dslaunch {

/// One end of the three lanes between the coordinator and an agent. It outlives connections:
/// each lane's messages arrive once and in order, however often its stream is replaced.
class Link {
 public:
  struct Events {
    /// Any packet but a repeated one. It must not destroy the link.
    std::function<void(v1::Packet&)> on_packet;
    /// The peer is done with some of the lane's messages.
    std::function<void(Lane)> on_acknowledged;
    std::function<void()> on_broken;
  };

  explicit Link(Events events) : events_(std::move(events)) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  /// Replaces the lane's stream. Sends the greeting, then all that is unacknowledged.
  void Attach(Lane lane, std::unique_ptr<PacketStream> stream, const v1::Greeting& greeting);

  void Send(Lane lane, v1::FromAgent message);
  void Send(Lane lane, v1::FromCoordinator message);

  /// Sent at most once, and only if connected.
  void SendHeartbeat(std::int64_t agent_clock_ns);

  /// While held, messages still arrive but are not acknowledged, so a sender that keeps to a
  /// window stops.
  void HoldAcknowledgements(Lane lane, bool held);

  [[nodiscard]] std::size_t UnacknowledgedBytes(Lane lane) const { return At(lane).unacked_bytes; }
  [[nodiscard]] bool IsConnected() const;

 private:
  struct Pending {
    SharedPacket packet;
    std::size_t size;
  };
  struct LaneState {
    std::unique_ptr<PacketStream> stream;
    std::deque<Pending> unacked;
    std::size_t unacked_bytes = 0;
    std::uint64_t last_sent = 0;
    std::uint64_t last_received = 0;
    std::uint64_t last_acknowledged = 0;  ///< What we have told the peer.
    bool held = false;
  };

  LaneState& At(Lane lane) { return lanes_[static_cast<std::size_t>(lane)]; }
  const LaneState& At(Lane lane) const { return lanes_[static_cast<std::size_t>(lane)]; }
  void SendNumbered(Lane lane, std::shared_ptr<v1::Packet> packet);
  void Receive(Lane lane, v1::Packet& packet);
  void Acknowledge(Lane lane);

  Events events_;
  std::array<LaneState, kLanes.size()> lanes_;
};

}  // namespace dslaunch
