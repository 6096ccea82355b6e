#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/fd.h"
#include "launcher/base/watched_fd.h"

namespace dslaunch {

/// Size-prefixed frames on a Unix stream socket, which may carry descriptors. It never blocks.
class FrameSocket {
 public:
  /// Either may destroy the socket.
  struct Events {
    std::function<void(std::string_view body)> on_frame;
    /// The peer is gone, or sent a frame above the limit.
    std::function<void()> on_closed;
  };

  FrameSocket(boost::asio::io_context& io, UniqueFd socket, std::size_t max_frame_size,
              Events events);

  /// `frame` starts with its size prefix.
  void Send(std::string frame, std::vector<UniqueFd> descriptors = {});

  /// How much waits for a peer that is slow to read.
  [[nodiscard]] std::size_t UnsentBytes() const { return unsent_bytes_; }

  /// The oldest descriptor that came with a frame. Empty if there was no room for it.
  [[nodiscard]] UniqueFd TakeDescriptor();

  /// Delivers now what the peer has already sent.
  void CatchUp();

  /// The peer sees the end of the stream, and may still answer.
  void CloseForWriting();

 private:
  struct Outgoing {
    std::string bytes;
    std::size_t sent = 0;
    std::vector<UniqueFd> descriptors;
  };

  void WaitForFrames();
  /// Whether there may be more to read; false too if this was destroyed.
  bool ReadSome();
  void WriteSome();

  WatchedFd socket_;
  std::size_t max_frame_size_;
  std::shared_ptr<const Events> events_;  ///< Null once closed.
  std::string incoming_;
  std::deque<UniqueFd> descriptors_;
  std::deque<Outgoing> outgoing_;
  std::size_t unsent_bytes_ = 0;
};

}  // namespace dslaunch
