#include "launcher/wire/streams/socket_lanes.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "launcher/base/watched_fd.h"

namespace dslaunch {
namespace {

struct LaneFrameHeader {
  std::uint32_t packet_size = 0;
  std::uint16_t lane = 0;
  std::uint16_t ends_lane = 0;  ///< If not 0, in place of a packet.
};

constexpr std::size_t kLaneHeaderSize = sizeof(LaneFrameHeader);
constexpr std::size_t kSmallestInbox = 16U << 10U;
constexpr std::size_t kLargestIdleInbox = 2U << 20U;

class LaneSocket : public std::enable_shared_from_this<LaneSocket> {
 public:
  LaneSocket(boost::asio::io_context& io, UniqueFd socket)
      : socket_(std::in_place, io, std::move(socket)) {
    AwaitBytes();
  }

  void Listen(Lane lane, PacketStream::Events events) {
    EventsOf(lane) = std::make_shared<PacketStream::Events>(std::move(events));
  }

  /// A null packet ends the lane.
  void Send(Lane lane, SharedPacket packet) {
    if (!packet) EventsOf(lane) = nullptr;
    if (!socket_) return;
    outboxes_.at(static_cast<std::size_t>(lane)).push_back(std::move(packet));
    if (!is_blocked_) Write();
  }

 private:
  std::shared_ptr<PacketStream::Events>& EventsOf(Lane lane) {
    return events_.at(static_cast<std::size_t>(lane));
  }

  void AwaitBytes() {
    if (socket_) socket_->WhenReadable([this] { shared_from_this()->Read(); });
  }

  void Read() {
    if (!socket_) return;
    inbox_.resize(std::max(inbox_.size(), kSmallestInbox));
    const ssize_t got = ::recv(socket_->Get(), &inbox_[filled_], inbox_.size() - filled_, 0);
    const bool has_ended = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    filled_ += static_cast<std::size_t>(std::max<ssize_t>(got, 0));
    if (has_ended || !Unpack()) {
      Fail();
    } else {
      AwaitBytes();
    }
  }

  /// Delivers the whole frames, and makes room for the rest of the next. False if one is damaged.
  bool Unpack() {
    std::string_view rest(inbox_.data(), filled_);
    std::size_t next_size = 0;
    while (rest.size() >= kLaneHeaderSize) {
      LaneFrameHeader header;
      std::memcpy(&header, rest.data(), kLaneHeaderSize);
      if (header.lane >= kLanes.size() || header.packet_size > kMaxPacketSize) return false;
      const std::size_t size = kLaneHeaderSize + header.packet_size;
      if (rest.size() < size) {
        next_size = size;
        break;
      }
      if (!Deliver(header, rest.substr(kLaneHeaderSize, header.packet_size))) return false;
      rest.remove_prefix(size);
    }
    if (rest.size() != filled_) std::memmove(inbox_.data(), rest.data(), rest.size());
    filled_ = rest.size();
    if (filled_ == 0 && inbox_.size() > kLargestIdleInbox) std::string().swap(inbox_);
    inbox_.resize(std::max(inbox_.size(), next_size));
    return true;
  }

  bool Deliver(const LaneFrameHeader& header, std::string_view bytes) {
    const auto lane = static_cast<Lane>(header.lane);
    if (header.ends_lane != 0) {
      ReportEnd(lane);
      return true;
    }
    v1::Packet packet;
    if (!packet.ParseFromString(bytes)) return false;
    // A copy, as the handler may replace them.
    if (const auto events = EventsOf(lane)) events->on_packet(packet);
    return true;
  }

  void ReportEnd(Lane lane) {
    if (const auto events = std::exchange(EventsOf(lane), nullptr)) events->on_closed();
  }

  void Fail() {
    socket_.reset();
    outboxes_ = {};
    for (const Lane lane : kLanes) ReportEnd(lane);
  }

  static std::string FrameOf(Lane lane, const SharedPacket& packet) {
    std::string frame(kLaneHeaderSize, '\0');
    if (packet) static_cast<void>(packet->AppendToString(&frame));
    const LaneFrameHeader header{
        .packet_size = static_cast<std::uint32_t>(frame.size() - kLaneHeaderSize),
        .lane = static_cast<std::uint16_t>(lane),
        .ends_lane = static_cast<std::uint16_t>(packet ? 0 : 1)};
    std::memcpy(frame.data(), &header, kLaneHeaderSize);
    return frame;
  }

  /// The oldest frame of the most urgent lane, so that a backlog of logs delays no order. Empty if
  /// nothing waits.
  std::string TakeNextFrame() {
    for (const Lane lane : kLanes) {
      std::deque<SharedPacket>& outbox = outboxes_.at(static_cast<std::size_t>(lane));
      if (outbox.empty()) continue;
      std::string frame = FrameOf(lane, outbox.front());
      outbox.pop_front();
      return frame;
    }
    return "";
  }

  void Write() {
    is_blocked_ = false;
    while (socket_) {
      if (frame_.empty()) frame_ = TakeNextFrame();
      if (frame_.empty()) return;
      const ssize_t sent =
          ::send(socket_->Get(), &frame_[sent_], frame_.size() - sent_, MSG_NOSIGNAL);
      if (sent < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOBUFS || errno == ENOMEM)) {
        is_blocked_ = true;
        socket_->WhenWritable([this] { shared_from_this()->Write(); });
        return;
      }
      // The frame is dropped, so the other side must see an end. Reading then reports it here too.
      if (sent < 0) ::shutdown(socket_->Get(), SHUT_WR);
      sent_ = sent < 0 ? frame_.size() : sent_ + static_cast<std::size_t>(sent);
      if (sent_ < frame_.size()) continue;
      std::string().swap(frame_);
      sent_ = 0;
    }
  }

  std::optional<WatchedFd> socket_;  ///< Empty once it has ended.
  std::array<std::shared_ptr<PacketStream::Events>, kLanes.size()> events_;
  std::string inbox_;
  std::size_t filled_ = 0;
  std::array<std::deque<SharedPacket>, kLanes.size()> outboxes_;
  std::string frame_;  ///< The one that is being written, of which `sent_` bytes have left.
  std::size_t sent_ = 0;
  bool is_blocked_ = false;
};

class SocketLane final : public PacketStream {
 public:
  SocketLane(std::shared_ptr<LaneSocket> socket, Lane lane)
      : socket_(std::move(socket)), lane_(lane) {}
  ~SocketLane() override { socket_->Send(lane_, nullptr); }

  void Listen(Events events) override { socket_->Listen(lane_, std::move(events)); }
  void Send(SharedPacket packet) override { socket_->Send(lane_, std::move(packet)); }

 private:
  std::shared_ptr<LaneSocket> socket_;
  Lane lane_;
};

}  // namespace

Lanes OpenSocketLanes(boost::asio::io_context& io, UniqueFd socket) {
  const auto shared = std::make_shared<LaneSocket>(io, std::move(socket));
  Lanes lanes;
  for (const Lane lane : kLanes) lanes[lane] = std::make_unique<SocketLane>(shared, lane);
  return lanes;
}

}  // namespace dslaunch
