#include "launcher/coordinator/stdin_reader.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>
#include <utility>

#include "launcher/base/event_loop.h"
#include "launcher/base/signal_watcher.h"

namespace dslaunch {
namespace {

bool IsInBackground() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != ::getpgrp();
}

std::string ReadBlock() {
  std::string block(64U << 10U, '\0');
  while (true) {
    pollfd readable{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
    ::poll(&readable, 1, -1);
    const ssize_t got = ::read(STDIN_FILENO, block.data(), block.size());
    if (got < 0 && errno == EIO && IsInBackground()) {
      // The input is someone else's, and no signal tells a running job that it was brought forward.
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    } else if (got >= 0 || (errno != EINTR && errno != EAGAIN)) {
      block.resize(got < 0 ? 0 : static_cast<std::size_t>(got));
      return block;
    }
  }
}

}  // namespace

/// The thread cannot be joined while it is blocked in a read, so it shares this and is detached.
struct StdinReader::Shared : std::enable_shared_from_this<Shared> {
  void Run() {
    // Reading from the background then fails, instead of stopping the launcher.
    BlockSignals(std::array{SIGTTIN});
    std::unique_lock lock(mutex);
    for (bool ended = false; !ended;) {
      wake.wait(lock, [this] { return wanted || io == nullptr; });
      if (io == nullptr) return;
      lock.unlock();
      std::string block = ReadBlock();
      lock.lock();
      if (io == nullptr) return;
      ended = block.empty();
      Post(*io, [self = shared_from_this(), block = std::move(block)]() mutable {
        if (self->io != nullptr) self->on_input(std::move(block));
      });
      wanted = false;
    }
  }

  std::mutex mutex;
  std::condition_variable wake;
  boost::asio::io_context* io = nullptr;  ///< Null once the reader is destroyed.
  std::function<void(std::string)> on_input;
  bool wanted = false;
};

StdinReader::StdinReader(boost::asio::io_context& io, std::function<void(std::string)> on_input)
    : shared_(std::make_shared<Shared>()) {
  shared_->io = &io;
  shared_->on_input = std::move(on_input);
  std::thread([shared = shared_] { shared->Run(); }).detach();
}

StdinReader::~StdinReader() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->io = nullptr;
  shared_->wake.notify_one();
}

void StdinReader::Request() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->wanted = true;
  shared_->wake.notify_one();
}

}  // namespace dslaunch
