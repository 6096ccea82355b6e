#include "launcher/wire/frames/frame_socket.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

constexpr std::size_t kMaxDescriptors = 4;
constexpr std::size_t kReadSize = 64U << 10U;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes{};
};

}  // namespace

FrameSocket::FrameSocket(boost::asio::io_context& io, UniqueFd socket, std::size_t max_frame_size,
                         Events events)
    : socket_(io, std::move(socket)),
      max_frame_size_(max_frame_size),
      events_(std::make_shared<Events>(std::move(events))) {
  WaitForFrames();
}

void FrameSocket::Send(std::string frame, std::vector<UniqueFd> descriptors) {
  unsent_bytes_ += frame.size();
  outgoing_.push_back({.bytes = std::move(frame), .descriptors = std::move(descriptors)});
  if (outgoing_.size() == 1) WriteSome();
}

UniqueFd FrameSocket::TakeDescriptor() {
  if (descriptors_.empty()) return {};
  UniqueFd descriptor = std::move(descriptors_.front());
  descriptors_.pop_front();
  return descriptor;
}

void FrameSocket::CatchUp() {
  // More than a socket buffers, yet bounded against a peer that never stops.
  for (int reads = 0; reads < 16 && ReadSome(); ++reads) {
  }
}

void FrameSocket::CloseForWriting() { ::shutdown(socket_.Get(), SHUT_WR); }

void FrameSocket::WaitForFrames() {
  socket_.WhenReadable([this] {
    if (!events_) return;
    WaitForFrames();
    ReadSome();
  });
}

bool FrameSocket::ReadSome() {
  if (!events_) return false;
  std::array<char, kReadSize> buffer;
  ControlBuffer control;
  iovec data{.iov_base = buffer.data(), .iov_len = buffer.size()};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ssize_t got = ::recvmsg(socket_.Get(), &message, MSG_CMSG_CLOEXEC);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (got <= 0) {
    std::exchange(events_, nullptr)->on_closed();
    return false;
  }
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(header) + at, sizeof descriptor);
      descriptors_.emplace_back(descriptor);
    }
  }

  incoming_.append(buffer.data(), static_cast<std::size_t>(got));
  while (incoming_.size() >= kSizePrefix) {
    const std::size_t size = BodySize(incoming_);
    if (size > max_frame_size_) {
      std::exchange(events_, nullptr)->on_closed();
      return false;
    }
    if (incoming_.size() < kSizePrefix + size) break;
    const std::string body = incoming_.substr(kSizePrefix, size);
    incoming_.erase(0, kSizePrefix + size);
    const auto events = events_;
    events->on_frame(body);
    if (events.use_count() == 1) return false;  // The handler destroyed us.
  }
  return true;
}

void FrameSocket::WriteSome() {
  while (!outgoing_.empty()) {
    Outgoing& next = outgoing_.front();
    iovec data{.iov_base = &next.bytes[next.sent], .iov_len = next.bytes.size() - next.sent};
    msghdr message{.msg_iov = &data, .msg_iovlen = 1};
    ControlBuffer control;
    if (!next.descriptors.empty()) {
      std::vector<int> numbers;
      numbers.reserve(next.descriptors.size());
      for (const UniqueFd& descriptor : next.descriptors) numbers.push_back(descriptor.Get());
      const std::size_t size = numbers.size() * sizeof(int);
      message.msg_control = control.bytes.data();
      message.msg_controllen = CMSG_SPACE(size);
      auto* header = reinterpret_cast<cmsghdr*>(control.bytes.data());
      *header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
      std::memcpy(CMSG_DATA(header), numbers.data(), size);
    }
    const ssize_t sent = ::sendmsg(socket_.Get(), &message, MSG_NOSIGNAL);
    if (sent < 0) {
      // ETOOMANYREFS: too many descriptors are in flight until the peer reads some.
      if (errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS) {
        socket_.WhenWritable([this] { WriteSome(); });
      } else {
        outgoing_.clear();  // Reading reports the end.
        unsent_bytes_ = 0;
      }
      return;
    }
    next.descriptors.clear();
    unsent_bytes_ -= static_cast<std::size_t>(sent);
    next.sent += static_cast<std::size_t>(sent);
    if (next.sent == next.bytes.size()) outgoing_.pop_front();
  }
}

}  // namespace dslaunch
