#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

enum class Lane : std::uint8_t { kControl, kStore, kLogs };

inline constexpr std::array kLanes = {Lane::kControl, Lane::kStore, Lane::kLogs};

/// Above the largest store request, and a report on a million ranks' worth of failures.
inline constexpr int kMaxPacketSize = 64 << 20;

using SharedPacket = std::shared_ptr<const v1::Packet>;

/// One lane on one connection. Use it on the io_context's thread, where its events also run.
/// Destroying it stops the events at once and ends the stream after what was already sent.
class PacketStream {
 public:
  struct Events {
    std::function<void(v1::Packet&)> on_packet;
    std::function<void()> on_closed;
  };

  PacketStream() = default;
  PacketStream(const PacketStream&) = delete;
  PacketStream& operator=(const PacketStream&) = delete;
  virtual ~PacketStream() = default;

  /// Nothing is read before the first call. A later one replaces the events.
  virtual void Listen(Events events) = 0;

  virtual void Send(SharedPacket packet) = 0;
};

using Lanes = std::map<Lane, std::unique_ptr<PacketStream>>;

}  // namespace dslaunch
