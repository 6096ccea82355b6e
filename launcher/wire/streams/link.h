#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "launcher/base/timer.h"
#include "launcher/wire/streams/link_gate.h"
#include "launcher/wire/streams/packet_stream.h"

namespace dslaunch {

/// When a message leaves, with all that waits before it on its lane.
enum class Haste : std::uint8_t {
  kNow,   ///< Once the event loop has run what is already queued.
  kSoon,  ///< It may wait some milliseconds for company.
};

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

  /// Only a coordinator that may get a successor has a `gate`, which must outlive the link.
  Link(boost::asio::io_context& io, Events events, LinkGate* gate = nullptr);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  /// Replaces the lane's stream. Sends the greeting, then all that is unacknowledged.
  void Attach(Lane lane, std::unique_ptr<PacketStream> stream, const v1::Greeting& greeting);

  void Send(Lane lane, v1::FromAgent message, Haste haste = Haste::kNow);
  void Send(Lane lane, v1::FromCoordinator message);

  /// From now on, Send does nothing.
  void DropNewMessages() { drops_messages_ = true; }

  /// Sends the messages that are waiting.
  void Flush();

  /// Sent at most once, and only if connected. Acknowledgements that nobody waits for go with it.
  void SendHeartbeat(std::int64_t agent_clock_ns);

  /// While held, messages still arrive but are not acknowledged, so a sender that keeps to a
  /// window stops.
  void HoldAcknowledgements(Lane lane, bool held);

  [[nodiscard]] std::size_t UnacknowledgedBytes(Lane lane) const { return At(lane).unacked_bytes; }
  [[nodiscard]] bool IsConnected() const;

  // For a coordinator's journal:
  /// The number of the lane's latest packet.
  [[nodiscard]] std::uint64_t Received(Lane lane) const { return At(lane).last_received; }
  /// A predecessor has dealt with the packets up to this one.
  void ResumeAfter(Lane lane, std::uint64_t sequence);
  [[nodiscard]] std::vector<v1::FromCoordinator> Undelivered(Lane lane) const;

 private:
  struct Pending {
    SharedPacket packet;
    std::size_t size;
  };
  struct LaneState {
    std::unique_ptr<PacketStream> stream;
    std::shared_ptr<v1::Packet> draft;  ///< The messages that wait, if any do.
    std::size_t draft_bytes = 0;
    std::deque<Pending> unacked;
    std::size_t unacked_bytes = 0;  ///< The draft's too.
    std::uint64_t last_sent = 0;
    std::uint64_t last_serial = 0;  ///< Each lane's own, as a replay may skip the store's replies.
    std::uint64_t last_released = 0;  ///< Later ones wait at the gate.
    std::uint64_t last_received = 0;
    std::uint64_t last_settled = 0;  ///< What the gate lets us acknowledge.
    /// A predecessor has acknowledged packets that needed no record, so the next may be any.
    bool may_skip = false;
    std::uint64_t last_acknowledged = 0;  ///< What we have told the peer.
    bool held = false;
  };

  LaneState& At(Lane lane) { return lanes_[static_cast<std::size_t>(lane)]; }
  const LaneState& At(Lane lane) const { return lanes_[static_cast<std::size_t>(lane)]; }
  v1::Packet& DraftOf(Lane lane);
  void OnDrafted(Lane lane, std::size_t bytes, Haste haste);
  void SendDraft(Lane lane);
  void Release(Lane lane, std::uint64_t sequence);
  void SayIfAlone();
  /// Returns false if the message is not for a replay to repeat.
  [[nodiscard]] bool Stamp(Lane lane, v1::FromCoordinator& message);
  void Arrive(Lane lane, v1::Packet& packet);
  void Receive(Lane lane, v1::Packet& packet);
  void Settle(Lane lane, std::uint64_t sequence, bool is_awaited);
  /// It does nothing once the link is gone.
  [[nodiscard]] std::function<void()> WhileAlive(std::function<void()> work) const;
  void Acknowledge(Lane lane);

  boost::asio::io_context* io_;
  Events events_;
  LinkGate* gate_;
  bool has_said_alone_ = false;      ///< On the present control stream.
  std::size_t waiting_at_gate_ = 0;  ///< Packets that came while the coordinator was out of office.
  std::array<LaneState, kLanes.size()> lanes_;
  std::shared_ptr<bool> is_flush_posted_ = std::make_shared<bool>();
  Timer flush_soon_;
  bool drops_messages_ = false;
};

}  // namespace dslaunch
