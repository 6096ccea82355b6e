#include "launcher/base/watched_fd.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <utility>

namespace dslaunch {

using Descriptor = boost::asio::posix::stream_descriptor;

struct WatchedFd::State : std::enable_shared_from_this<State> {
  State(boost::asio::io_context& io, int fd) : descriptor(io, fd) {}

  void Wait(Descriptor::wait_type type, std::function<void()> State::* slot,
            std::function<void()> callback) {
    if (std::exchange(this->*slot, std::move(callback))) return;
    descriptor.async_wait(type, [weak = weak_from_this(), slot](boost::system::error_code) {
      // The state is let go first, so a callback that destroys the owner closes the descriptor.
      std::function<void()> ready;
      if (const auto state = weak.lock()) ready = std::exchange((*state).*slot, nullptr);
      if (ready) ready();
    });
  }

  Descriptor descriptor;
  std::function<void()> on_readable;
  std::function<void()> on_writable;
};

WatchedFd::WatchedFd(boost::asio::io_context& io, UniqueFd fd) {
  SetNonBlocking(fd.Get());
  state_ = std::make_shared<State>(io, fd.Release());
}

WatchedFd::~WatchedFd() = default;

int WatchedFd::Get() const { return state_->descriptor.native_handle(); }

void WatchedFd::WhenReadable(std::function<void()> callback) {
  state_->Wait(Descriptor::wait_read, &State::on_readable, std::move(callback));
}

void WatchedFd::WhenWritable(std::function<void()> callback) {
  state_->Wait(Descriptor::wait_write, &State::on_writable, std::move(callback));
}

}  // namespace dslaunch
