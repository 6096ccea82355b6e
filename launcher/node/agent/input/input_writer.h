#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"

namespace dslaunch {

/// Offers the launcher's stdin to one rank through a pipe, a block at a time, and says how much of
/// it the rank has read.
class InputWriter {
 public:
  InputWriter(boost::asio::io_context& io, UniqueFd pipe,
              std::function<void(std::size_t)> on_taken);

  /// Only once the last block has been taken. Empty at the end of the input.
  void Offer(std::string block);

  /// Reports what was read of a block that will not be finished.
  void Close();

  /// The pipe, if a reader would now wait there; else -1.
  [[nodiscard]] int EmptyPipe() const { return pipe_ && block_.empty() ? pipe_->Get() : -1; }

 private:
  void WriteOn();
  [[nodiscard]] std::size_t Unread() const;

  std::function<void(std::size_t)> on_taken_;
  std::optional<WatchedFd> pipe_;
  Timer next_look_;
  std::string block_;
  std::size_t written_ = 0;
  Clock::time_point written_at_;
};

}  // namespace dslaunch
