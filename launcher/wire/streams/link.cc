#include "launcher/wire/streams/link.h"

#include <algorithm>
#include <utility>

#include "launcher/base/event_loop.h"

namespace dslaunch {
namespace {

constexpr std::size_t kFullDraftBytes = 64U << 10U;
constexpr Duration kWaitForCompany{10};

}  // namespace

Link::Link(boost::asio::io_context& io, Events events)
    : io_(&io), events_(std::move(events)), flush_soon_(io) {}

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

void Link::Send(Lane lane, v1::FromAgent message, Haste haste) {
  if (drops_messages_) return;
  const std::size_t bytes = message.ByteSizeLong();
  *DraftOf(lane).add_from_agent() = std::move(message);
  OnDrafted(lane, bytes, haste);
}

void Link::Send(Lane lane, v1::FromCoordinator message) {
  if (drops_messages_) return;
  const std::size_t bytes = message.ByteSizeLong();
  *DraftOf(lane).add_from_coordinator() = std::move(message);
  OnDrafted(lane, bytes, Haste::kNow);
}

v1::Packet& Link::DraftOf(Lane lane) {
  if (!At(lane).draft) At(lane).draft = std::make_shared<v1::Packet>();
  return *At(lane).draft;
}

void Link::OnDrafted(Lane lane, std::size_t bytes, Haste haste) {
  LaneState& state = At(lane);
  // One more for its framing, so that even an empty message is seen to be unacknowledged.
  state.draft_bytes += bytes + 1;
  state.unacked_bytes += bytes + 1;
  if (state.draft_bytes >= kFullDraftBytes) {
    SendDraft(lane);
  } else if (haste == Haste::kSoon) {
    if (!flush_soon_.IsRunning()) flush_soon_.StartAfter(kWaitForCompany, [this] { Flush(); });
  } else if (!std::exchange(*is_flush_posted_, true)) {
    Post(*io_, [this, life = std::weak_ptr(is_flush_posted_)] {
      if (life.expired()) return;
      *is_flush_posted_ = false;
      Flush();
    });
  }
}

void Link::Flush() {
  for (const Lane lane : kLanes) SendDraft(lane);
}

void Link::SendDraft(Lane lane) {
  LaneState& state = At(lane);
  if (!state.draft) return;
  if (!state.held) state.last_acknowledged = state.last_received;
  state.draft->set_sequence(++state.last_sent);
  state.draft->set_acknowledged(state.last_acknowledged);
  state.unacked.push_back(
      {.packet = std::move(state.draft), .size = std::exchange(state.draft_bytes, 0)});
  if (state.stream) state.stream->Send(state.unacked.back().packet);
}

void Link::SendHeartbeat(std::int64_t agent_clock_ns) {
  for (const Lane lane : kLanes) Acknowledge(lane);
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
  // Output waits for credit, and the coordinator for proof that its orders have arrived.
  const bool is_awaited =
      lane == Lane::kLogs || (lane == Lane::kControl && !packet.from_coordinator().empty());
  events_.on_packet(packet);
  if (!is_awaited) return;
  SendDraft(lane);  // An answer can carry it.
  Acknowledge(lane);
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
