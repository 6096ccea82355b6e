#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launcher/base/types.h"
#include "launcher/wire/streams/packet_stream.h"

namespace dslaunch {

/// Carries many streams, its strands, in bundles over one. Only one end may open strands. When it
/// is destroyed, which its own events may do, what was sent still leaves and the strands close.
class Trunk {
 public:
  struct Events {
    /// The other end has opened one. It must be listened to, or destroyed, at once.
    std::function<void(std::unique_ptr<PacketStream>)> on_strand;
    std::function<void(const std::string&)> on_note;
    std::function<void()> on_closed;
  };

  /// How long a packet may wait for company. With no wait, it leaves once the event loop has run
  /// what is already queued.
  struct Pace {
    Duration packet{};
    Duration heartbeat{};
  };

  Trunk(boost::asio::io_context& io, std::unique_ptr<PacketStream> stream, Events events);
  Trunk(const Trunk&) = delete;
  Trunk& operator=(const Trunk&) = delete;
  ~Trunk();

  void SetPace(Pace pace);

  /// It must be listened to at once.
  [[nodiscard]] std::unique_ptr<PacketStream> OpenStrand();

  /// For the other end itself. It keeps its place among the strands' packets.
  void SendNote(std::string note);

 private:
  class State;
  class Strand;
  std::shared_ptr<State> state_;
};

}  // namespace dslaunch
