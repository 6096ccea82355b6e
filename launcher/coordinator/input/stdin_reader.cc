#include "launcher/coordinator/input/stdin_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "launcher/base/event_loop.h"
#include "launcher/base/fd.h"
#include "launcher/base/signal_watcher.h"

namespace dslaunch {
namespace {

constexpr int kInputBlockSize = 256 * 1024;

enum class StdinKind : std::uint8_t { kFile, kPipe, kSocket, kOther };

StdinKind KindOfStdin() {
  struct stat status{};
  ::fstat(STDIN_FILENO, &status);
  if (S_ISREG(status.st_mode) && ::lseek(STDIN_FILENO, 0, SEEK_CUR) >= 0) return StdinKind::kFile;
  if (S_ISFIFO(status.st_mode)) return StdinKind::kPipe;
  return S_ISSOCK(status.st_mode) ? StdinKind::kSocket : StdinKind::kOther;
}

}  // namespace

bool IsInBackground() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != ::getpgrp();
}

/// The thread cannot be joined while it is blocked in a read, so it shares this and is detached.
struct StdinReader::Shared : std::enable_shared_from_this<Shared> {
  void Run() {
    // Reading from the background then fails, instead of stopping the launcher.
    BlockSignals(std::array{SIGTTIN});
    std::unique_lock lock(mutex);
    while (true) {
      wake.wait(lock, [this] { return wanted || io == nullptr; });
      if (io == nullptr) return;
      lock.unlock();
      pollfd readable{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
      ::poll(&readable, 1, -1);
      lock.lock();
      if (io == nullptr) return;
      if (!wanted) continue;
      lock.unlock();
      std::optional<std::string> block = TryBlock();
      lock.lock();
      if (io == nullptr) return;
      if (!block) continue;
      Post(*io, [self = shared_from_this(), block = *std::move(block)]() mutable {
        if (self->io != nullptr) self->on_input(std::move(block));
      });
      wanted = false;
    }
  }

  /// Nothing if it is to be tried again.
  std::optional<std::string> TryBlock() {
    const ssize_t got = Peek();
    if (got >= 0) return buffer.substr(0, static_cast<std::size_t>(got));
    if (errno == EINTR || errno == EAGAIN) return std::nullopt;
    if (errno != EIO || !IsInBackground()) return "";
    // The input is someone else's, and no signal tells a running job that it was brought forward.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return std::nullopt;
  }

  ssize_t Peek() {
    buffer.resize(kInputBlockSize);
    switch (kind) {
      case StdinKind::kFile:
        return ::pread(STDIN_FILENO, buffer.data(), buffer.size(),
                       ::lseek(STDIN_FILENO, 0, SEEK_CUR));
      case StdinKind::kSocket:
        return ::recv(STDIN_FILENO, buffer.data(), buffer.size(), MSG_PEEK);
      case StdinKind::kPipe: {
        const ssize_t copied = ::tee(STDIN_FILENO, copy.write.Get(), buffer.size(), 0);
        return copied > 0 ? ::read(copy.read.Get(), buffer.data(), buffer.size()) : copied;
      }
      default:
        return ::read(STDIN_FILENO, buffer.data(), buffer.size());
    }
  }

  const StdinKind kind = KindOfStdin();
  const Pipe copy = kind == StdinKind::kPipe ? MakePipe() : Pipe();
  std::string buffer;  ///< The thread's alone.

  std::mutex mutex;
  std::condition_variable wake;
  boost::asio::io_context* io = nullptr;  ///< Null once the reader is destroyed.
  std::function<void(std::string)> on_input;
  bool wanted = false;
};

StdinReader::StdinReader(boost::asio::io_context& io, std::function<void(std::string)> on_input)
    : shared_(std::make_shared<Shared>()) {
  if (shared_->kind == StdinKind::kPipe) {
    // Each block costs a round trip, and is at most what these hold.
    for (const int fd : {STDIN_FILENO, shared_->copy.read.Get()}) {
      if (::fcntl(fd, F_GETPIPE_SZ) < kInputBlockSize) ::fcntl(fd, F_SETPIPE_SZ, kInputBlockSize);
    }
  }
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

void StdinReader::Withdraw() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->wanted = false;
}

// Whoever shares stdin may have taken the bytes first, so none of this waits.
void StdinReader::Consume(std::size_t bytes) {
  if (shared_->kind == StdinKind::kFile) {
    ::lseek(STDIN_FILENO, static_cast<off_t>(bytes), SEEK_CUR);
  } else if (shared_->kind == StdinKind::kPipe) {
    const UniqueFd nowhere(::open("/dev/null", O_WRONLY | O_CLOEXEC));
    ::splice(STDIN_FILENO, nullptr, nowhere.Get(), nullptr, bytes, SPLICE_F_NONBLOCK);
  } else if (shared_->kind == StdinKind::kSocket) {
    std::string discarded(bytes, '\0');
    ::recv(STDIN_FILENO, discarded.data(), bytes, MSG_DONTWAIT);
  }
}

}  // namespace dslaunch
