#include "launcher/node/agent/input/input_writer.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace dslaunch {

InputWriter::InputWriter(boost::asio::io_context& io, UniqueFd pipe,
                         std::function<void(std::size_t)> on_taken)
    : on_taken_(std::move(on_taken)), pipe_(std::in_place, io, std::move(pipe)), next_look_(io) {}

void InputWriter::Offer(std::string block) {
  if (!pipe_) return;
  block_ = std::move(block);
  if (block_.empty()) {
    Close();
  } else {
    WriteOn();
  }
}

void InputWriter::Close() {
  if (!pipe_) return;
  const std::size_t taken = written_ - std::min(written_, Unread());
  pipe_.reset();
  next_look_.Cancel();
  if (taken > 0) on_taken_(taken);
}

std::size_t InputWriter::Unread() const {
  int unread = 0;
  ::ioctl(pipe_->Get(), FIONREAD, &unread);
  return static_cast<std::size_t>(unread);
}

void InputWriter::WriteOn() {
  if (written_ < block_.size()) {
    const ssize_t put = ::write(pipe_->Get(), &block_[written_], block_.size() - written_);
    if (put < 0 && errno != EAGAIN && errno != EINTR) {
      Close();
      return;
    }
    written_ += static_cast<std::size_t>(std::max<ssize_t>(put, 0));
    written_at_ = Clock::now();
  }
  if (written_ < block_.size()) {
    pipe_->WhenWritable([this] { WriteOn(); });
  } else if (Unread() == 0) {
    block_.clear();
    on_taken_(std::exchange(written_, 0));
  } else if (pollfd end{.fd = pipe_->Get()}; ::poll(&end, 1, 0) > 0) {
    Close();  // The rank has closed its stdin.
  } else {
    // Nothing announces that a pipe has become empty.
    const auto pause = std::clamp<Clock::duration>((Clock::now() - written_at_) / 4,
                                                   std::chrono::microseconds(50), Duration(200));
    next_look_.StartAfter(pause, [this] { WriteOn(); });
  }
}

}  // namespace dslaunch
