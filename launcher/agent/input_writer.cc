#include "launcher/agent/input_writer.h"

#include <unistd.h>

#include <cerrno>
#include <utility>

namespace dslaunch {

InputWriter::InputWriter(boost::asio::io_context& io, std::function<void(bool)> on_backlog)
    : io_(&io), on_backlog_(std::move(on_backlog)) {}

void InputWriter::Open(UniqueFd rank_stdin) {
  pipe_.emplace(*io_, std::move(rank_stdin));
  WriteSome();
}

void InputWriter::Write(std::string_view bytes) {
  backlog_ += bytes;
  ended_ = ended_ || bytes.empty();
  WriteSome();
}

void InputWriter::WriteSome() {
  while (pipe_ && !backlog_.empty()) {
    const ssize_t written = ::write(pipe_->Get(), backlog_.data(), backlog_.size());
    if (written >= 0) {
      backlog_.erase(0, static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pipe_->WhenWritable([this] { WriteSome(); });
      break;
    } else if (errno != EINTR) {
      pipe_.reset();  // The rank closed its stdin. The backlog stays, so no more is read for it.
    }
  }
  if (ended_ && backlog_.empty()) pipe_.reset();
  on_backlog_(!backlog_.empty());
}

}  // namespace dslaunch
