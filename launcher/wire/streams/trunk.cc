#include "launcher/wire/streams/trunk.h"

#include <cstdint>
#include <unordered_map>
#include <utility>

#include "launcher/base/event_loop.h"
#include "launcher/base/timer.h"

namespace dslaunch {
namespace {

constexpr std::size_t kFullBundleBytes = 128U << 10U;
constexpr std::size_t kPieceFramingBytes = 16;

}  // namespace

class Trunk::State : public std::enable_shared_from_this<State> {
 public:
  using Piece = v1::Bundle::Piece;

  State(boost::asio::io_context& io, std::unique_ptr<PacketStream> stream, Events events)
      : io_(&io), stream_(std::move(stream)), events_(std::move(events)), departure_(io) {
    stream_->Listen(
        {.on_packet = [this](v1::Packet& packet) { shared_from_this()->Unpack(packet); },
         .on_closed = [this] { shared_from_this()->Fail(); }});
  }

  void SetPace(Pace pace) { pace_ = pace; }

  std::unique_ptr<PacketStream> Open();

  void Listen(std::uint64_t strand, PacketStream::Events events) {
    if (const auto found = strands_.find(strand); found != strands_.end()) {
      found->second = std::make_shared<PacketStream::Events>(std::move(events));
    }
  }

  void Send(std::uint64_t strand, const v1::Packet& packet) {
    if (!strands_.contains(strand)) return;
    Add(Piece::PACKET, strand, packet.SerializeAsString(),
        packet.has_heartbeat() ? pace_.heartbeat : pace_.packet);
  }

  void SendNote(std::string note) { Add(Piece::NOTE, 0, std::move(note), pace_.packet); }

  void Release(std::uint64_t strand) {
    if (strands_.erase(strand) > 0) Add(Piece::CLOSE, strand, "", pace_.packet);
  }

  /// The strands hear of it from the loop, as the owner of one may be the caller.
  void End() {
    if (!stream_) return;
    Depart();
    stream_.reset();
    Post(*io_, [weak = weak_from_this()] {
      const auto self = weak.lock();
      while (self && !self->strands_.empty()) self->OnClose(self->strands_.begin()->first);
    });
  }

 private:
  void Add(Piece::Kind kind, std::uint64_t strand, std::string content, Duration wait) {
    if (!stream_) return;
    const std::size_t size = content.size() + kPieceFramingBytes;
    if (draft_bytes_ + size > kFullBundleBytes) Depart();
    if (!draft_) draft_ = std::make_shared<v1::Packet>();
    draft_bytes_ += size;
    Piece& piece = *draft_->mutable_bundle()->add_pieces();
    piece.set_kind(kind);
    piece.set_strand(strand);
    piece.set_content(std::move(content));
    const Clock::time_point due = Clock::now() + wait;
    if (departure_.IsRunning() && due_ <= due) return;
    due_ = due;
    departure_.StartAt(due, [this] { Depart(); });
  }

  void Depart() {
    departure_.Cancel();
    draft_bytes_ = 0;
    if (draft_) stream_->Send(std::exchange(draft_, nullptr));
  }

  void Unpack(const v1::Packet& packet) {
    for (const Piece& piece : packet.bundle().pieces()) {
      if (!stream_) return;
      if (piece.kind() == Piece::PACKET) OnPacket(piece.strand(), piece.content());
      if (piece.kind() == Piece::OPEN) OnOpen(piece.strand());
      if (piece.kind() == Piece::CLOSE) OnClose(piece.strand());
      if (piece.kind() == Piece::NOTE && events_.on_note) events_.on_note(piece.content());
    }
  }

  void OnOpen(std::uint64_t strand);

  void OnPacket(std::uint64_t strand, const std::string& bytes) {
    const auto found = strands_.find(strand);
    if (found == strands_.end() || !found->second) return;
    const auto events = found->second;  // A handler may replace them.
    if (v1::Packet packet; packet.ParseFromString(bytes)) {
      events->on_packet(packet);
    } else {
      Release(strand);
      events->on_closed();
    }
  }

  void OnClose(std::uint64_t strand) {
    const auto entry = strands_.extract(strand);
    if (entry && entry.mapped()) entry.mapped()->on_closed();
  }

  void Fail() {
    End();
    events_.on_closed();
  }

  boost::asio::io_context* io_;
  std::unique_ptr<PacketStream> stream_;  ///< Null once it has ended.
  Events events_;
  Pace pace_;
  std::unordered_map<std::uint64_t, std::shared_ptr<PacketStream::Events>> strands_;
  std::uint64_t last_strand_ = 0;
  std::shared_ptr<v1::Packet> draft_;
  std::size_t draft_bytes_ = 0;
  Clock::time_point due_;
  Timer departure_;
};

class Trunk::Strand final : public PacketStream {
 public:
  Strand(std::shared_ptr<State> trunk, std::uint64_t number)
      : trunk_(std::move(trunk)), number_(number) {}
  ~Strand() override { trunk_->Release(number_); }

  void Listen(PacketStream::Events events) override { trunk_->Listen(number_, std::move(events)); }
  void Send(SharedPacket packet) override { trunk_->Send(number_, *packet); }

 private:
  std::shared_ptr<State> trunk_;
  std::uint64_t number_;
};

std::unique_ptr<PacketStream> Trunk::State::Open() {
  strands_.emplace(++last_strand_, nullptr);
  Add(Piece::OPEN, last_strand_, "", pace_.packet);
  return std::make_unique<Strand>(shared_from_this(), last_strand_);
}

void Trunk::State::OnOpen(std::uint64_t strand) {
  if (strand <= last_strand_ || !events_.on_strand) return;
  last_strand_ = strand;
  strands_.emplace(strand, nullptr);
  events_.on_strand(std::make_unique<Strand>(shared_from_this(), strand));
}

Trunk::Trunk(boost::asio::io_context& io, std::unique_ptr<PacketStream> stream, Events events)
    : state_(std::make_shared<State>(io, std::move(stream), std::move(events))) {}

Trunk::~Trunk() { state_->End(); }

void Trunk::SetPace(Pace pace) { state_->SetPace(pace); }

std::unique_ptr<PacketStream> Trunk::OpenStrand() { return state_->Open(); }

void Trunk::SendNote(std::string note) { state_->SendNote(std::move(note)); }

}  // namespace dslaunch
