#include "launcher/link/link.h"

#include <algorithm>
#include <utility>

namespace dslaunch {

void Link::Attach(Lane lane, std::unique_ptr<PacketStream> stream, const v1::Greeting& greeting) {
  LaneState& state = At(lane);
  state.stream = std::move(stream);
  state.stream->Listen({.on_packet = [this, lane](v1::Packet& packet) { Receive(lane, packet); },
                        .on_closed =
                            [this, lane] {
                              At(lane).stream.reset();
                              events_.on_broken();
                            }});
  auto opening = std::make_shared<v1::Packet>();
  *opening->mutable_greeting() = greeting;
  state.stream->Send(std::move(opening));
  if (state.last_acknowledged > 0) {
    // The last one may have died with the old stream.
    auto acknowledgement = std::make_shared<v1::Packet>();
    acknowledgement->set_acknowledged(state.last_acknowledged);
    state.stream->Send(std::move(acknowledgement));
  }
  for (const Pending& pending : state.unacked) state.stream->Send(pending.packet);
}

void Link::Send(Lane lane, v1::FromAgent message) {
  auto packet = std::make_shared<v1::Packet>();
  *packet->mutable_from_agent() = std::move(message);
  SendNumbered(lane, std::move(packet));
}

void Link::Send(Lane lane, v1::FromCoordinator message) {
  auto packet = std::make_shared<v1::Packet>();
  *packet->mutable_from_coordinator() = std::move(message);
  SendNumbered(lane, std::move(packet));
}

void Link::SendNumbered(Lane lane, std::shared_ptr<v1::Packet> packet) {
  LaneState& state = At(lane);
  if (!state.held) state.last_acknowledged = state.last_received;
  packet->set_sequence(++state.last_sent);
  packet->set_acknowledged(state.last_acknowledged);
  const std::size_t size = packet->ByteSizeLong();
  state.unacked_bytes += size;
  state.unacked.push_back({.packet = packet, .size = size});
  if (state.stream) state.stream->Send(std::move(packet));
}

void Link::SendHeartbeat(std::int64_t agent_clock_ns) {
  const auto& stream = At(Lane::kControl).stream;
  if (!stream) return;
  auto packet = std::make_shared<v1::Packet>();
  packet->mutable_heartbeat()->set_agent_clock_ns(agent_clock_ns);
  stream->Send(std::move(packet));
}

void Link::HoldAcknowledgements(Lane lane, bool held) {
  At(lane).held = held;
  Acknowledge(lane);
}

bool Link::IsConnected() const {
  return std::ranges::all_of(lanes_, [](const LaneState& lane) { return lane.stream != nullptr; });
}

void Link::Receive(Lane lane, v1::Packet& packet) {
  LaneState& state = At(lane);
  const std::size_t before = state.unacked.size();
  while (!state.unacked.empty() &&
         state.unacked.front().packet->sequence() <= packet.acknowledged()) {
    state.unacked_bytes -= state.unacked.front().size;
    state.unacked.pop_front();
  }
  if (state.unacked.size() < before) events_.on_acknowledged(lane);

  if (packet.sequence() != 0) {
    if (packet.sequence() != state.last_received + 1) return;
    ++state.last_received;
  }
  events_.on_packet(packet);
  Acknowledge(lane);  // Unless an answer has just carried it.
}

void Link::Acknowledge(Lane lane) {
  LaneState& state = At(lane);
  if (state.held || state.last_acknowledged == state.last_received) return;
  state.last_acknowledged = state.last_received;
  if (!state.stream) return;
  auto packet = std::make_shared<v1::Packet>();
  packet->set_acknowledged(state.last_acknowledged);
  state.stream->Send(std::move(packet));
}

}  // namespace dslaunch
