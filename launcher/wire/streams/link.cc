#include "launcher/wire/streams/link.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "launcher/base/event_loop.h"

namespace dslaunch {
namespace {

constexpr std::size_t kFullDraftBytes = 64U << 10U;
constexpr Duration kWaitForCompany{10};

}  // namespace

Link::Link(boost::asio::io_context& io, Events events, LinkGate* gate)
    : io_(&io), events_(std::move(events)), gate_(gate), flush_soon_(io) {
  if (gate_ == nullptr) return;
  for (LaneState& state : lanes_) {
    state.last_sent = state.last_released = gate_->FirstNumber();
    state.may_skip = gate_->IsReplaying();
  }
}

void Link::Attach(Lane lane, std::unique_ptr<PacketStream> stream, const v1::Greeting& greeting) {
  LaneState& state = At(lane);
  state.stream = std::move(stream);
  state.stream->Listen({.on_packet = [this, lane](v1::Packet& packet) { Arrive(lane, packet); },
                        .on_closed =
                            [this, lane] {
                              At(lane).stream.reset();
                              events_.on_broken();
                            }});
  auto opening = std::make_shared<v1::Packet>();
  *opening->mutable_greeting() = greeting;
  state.stream->Send(std::move(opening));
  if (lane == Lane::kControl) has_said_alone_ = false;
  SayIfAlone();
  if (state.last_acknowledged > 0) {
    // The last one may have died with the old stream.
    auto acknowledgement = std::make_shared<v1::Packet>();
    acknowledgement->set_acknowledged(state.last_acknowledged);
    state.stream->Send(std::move(acknowledgement));
  }
  for (const Pending& pending : state.unacked) {
    if (pending.packet->sequence() <= state.last_released) state.stream->Send(pending.packet);
  }
}

void Link::Send(Lane lane, v1::FromAgent message, Haste haste) {
  if (drops_messages_) return;
  const std::size_t bytes = message.ByteSizeLong();
  *DraftOf(lane).add_from_agent() = std::move(message);
  OnDrafted(lane, bytes, haste);
}

void Link::Send(Lane lane, v1::FromCoordinator message) {
  if (drops_messages_ || (gate_ != nullptr && !Stamp(lane, message))) return;
  const std::size_t bytes = message.ByteSizeLong();
  *DraftOf(lane).add_from_coordinator() = std::move(message);
  OnDrafted(lane, bytes, Haste::kNow);
}

bool Link::Stamp(Lane lane, v1::FromCoordinator& message) {
  constexpr unsigned kCauseShift = 24;
  if (message.serial() != 0) return true;
  // These do not follow from the journal, so a replay would count differently.
  const bool is_fleeting = lane == Lane::kLogs || message.has_listen() || message.has_probe() ||
                           message.has_survey() || message.has_appointment() ||
                           message.has_referral() || message.has_succession() ||
                           message.has_deputize();
  if (gate_->Cause() == 0 || is_fleeting) return !gate_->IsReplaying();
  std::uint64_t& serial = At(lane).last_serial;
  serial = std::max(serial, gate_->Cause() << kCauseShift) + 1;
  message.set_serial(serial);
  return true;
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
  if (!state.held) state.last_acknowledged = state.last_settled;
  state.draft->set_sequence(++state.last_sent);
  state.draft->set_acknowledged(state.last_acknowledged);
  state.unacked.push_back(
      {.packet = std::move(state.draft), .size = std::exchange(state.draft_bytes, 0)});
  if (gate_ == nullptr) {
    Release(lane, state.last_sent);
  } else {
    gate_->WhenCommitted(WhileAlive([this, lane, last = state.last_sent] { Release(lane, last); }));
  }
}

void Link::Release(Lane lane, std::uint64_t sequence) {
  LaneState& state = At(lane);
  state.last_released = sequence;
  SayIfAlone();
  const std::uint64_t later = state.last_sent - sequence;
  if (!state.stream || later >= state.unacked.size()) return;
  state.stream->Send(state.unacked[state.unacked.size() - 1 - later].packet);
}

// Unnumbered, so that it overtakes the orders that have waited.
void Link::SayIfAlone() {
  const auto& stream = At(Lane::kControl).stream;
  if (gate_ == nullptr || !gate_->IsAlone() || !stream || std::exchange(has_said_alone_, true)) {
    return;
  }
  auto packet = std::make_shared<v1::Packet>();
  packet->add_from_coordinator()->mutable_succession();
  stream->Send(std::move(packet));
}

void Link::SendHeartbeat(std::int64_t agent_clock_ns) {
  for (const Lane lane : kLanes) Acknowledge(lane);
  const auto& stream = At(Lane::kControl).stream;
  if (!stream || (gate_ != nullptr && !gate_->IsInOffice())) return;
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

void Link::ResumeAfter(Lane lane, std::uint64_t sequence) {
  At(lane).last_received = At(lane).last_settled = sequence;
}

std::vector<v1::FromCoordinator> Link::Undelivered(Lane lane) const {
  std::vector<v1::FromCoordinator> messages;
  const auto add = [&](const v1::Packet& packet) {
    std::ranges::copy(packet.from_coordinator(), std::back_inserter(messages));
  };
  for (const Pending& pending : At(lane).unacked) add(*pending.packet);
  if (At(lane).draft) add(*At(lane).draft);
  return messages;
}

void Link::Arrive(Lane lane, v1::Packet& packet) {
  if (gate_ == nullptr || packet.sequence() == 0 ||
      (waiting_at_gate_ == 0 && gate_->IsInOffice())) {
    Receive(lane, packet);
    return;
  }
  // A successor may have had it too, and may be writing the same files.
  ++waiting_at_gate_;
  gate_->WhenCommitted(WhileAlive([this, lane, held = std::move(packet)]() mutable {
    --waiting_at_gate_;
    if (At(lane).stream) Receive(lane, held);  // Else it is sent again, to whoever leads.
  }));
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

  const std::uint64_t sequence = packet.sequence();
  if (sequence != 0) {
    const bool opens_epoch = sequence % (std::uint64_t{1} << kEpochShift) == 1;
    if (sequence <= state.last_received) return;
    if (sequence != state.last_received + 1 && !opens_epoch && !state.may_skip) return;
    state.last_received = sequence;
    state.may_skip = false;
    if (gate_ == nullptr) state.last_settled = sequence;
  }
  // Output waits for credit, and the coordinator for proof that its orders have arrived.
  const bool is_awaited =
      lane == Lane::kLogs || (lane == Lane::kControl && !packet.from_coordinator().empty());
  events_.on_packet(packet);
  if (gate_ == nullptr || sequence == 0) {
    Settle(lane, state.last_settled, is_awaited);
    return;
  }
  auto settle = WhileAlive([=, this] { Settle(lane, sequence, is_awaited); });
  if (lane == Lane::kLogs) {
    gate_->WhenStored(std::move(settle));
  } else {
    gate_->WhenCommitted(std::move(settle));
  }
}

void Link::Settle(Lane lane, std::uint64_t sequence, bool is_awaited) {
  At(lane).last_settled = sequence;
  if (!is_awaited) return;
  SendDraft(lane);  // An answer can carry it.
  Acknowledge(lane);
}

std::function<void()> Link::WhileAlive(std::function<void()> work) const {
  return [life = std::weak_ptr(is_flush_posted_), work = std::move(work)] {
    if (!life.expired()) work();
  };
}

void Link::Acknowledge(Lane lane) {
  LaneState& state = At(lane);
  if (state.held || state.last_acknowledged == state.last_settled) return;
  state.last_acknowledged = state.last_settled;
  if (!state.stream) return;
  auto packet = std::make_shared<v1::Packet>();
  packet->set_acknowledged(state.last_acknowledged);
  state.stream->Send(std::move(packet));
}

}  // namespace dslaunch
