#pragma once

#include <memory>
#include <utility>

#include "launcher/base/event_loop.h"
#include "launcher/wire/streams/packet_stream.h"

namespace dslaunch {

/// One end of a stream within this process. Each end must listen before the loop runs again.
class MemoryStream final : public PacketStream {
 public:
  static std::pair<std::unique_ptr<PacketStream>, std::unique_ptr<PacketStream>> MakePair(
      boost::asio::io_context& io) {
    auto one = std::make_unique<MemoryStream>(io);
    auto other = std::make_unique<MemoryStream>(io);
    one->peer_ = other->events_;
    other->peer_ = one->events_;
    return {std::move(one), std::move(other)};
  }

  explicit MemoryStream(boost::asio::io_context& io) : io_(&io) {}
  ~MemoryStream() override {
    Post(*io_, [peer = peer_] {
      if (const Events events = EventsOf(peer); events.on_closed) events.on_closed();
    });
  }

  void Listen(Events events) override { *events_ = std::move(events); }

  void Send(SharedPacket packet) override {
    Post(*io_, [peer = peer_, packet = std::move(packet)] {
      v1::Packet copy = *packet;
      if (const Events events = EventsOf(peer); events.on_packet) events.on_packet(copy);
    });
  }

 private:
  static Events EventsOf(const std::weak_ptr<Events>& end) {
    const auto events = end.lock();
    return events ? *events : Events();
  }

  boost::asio::io_context* io_;
  std::shared_ptr<Events> events_ = std::make_shared<Events>();
  std::weak_ptr<Events> peer_;
};

}  // namespace dslaunch
