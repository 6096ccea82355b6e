#pragma once

#include <functional>
#include <memory>

#include "launcher/base/types.h"

namespace dslaunch {

/// The one thread that owns a process's state. Make it after any fork.
class EventLoop {
 public:
  EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  [[nodiscard]] boost::asio::io_context& Io() { return *io_; }

  /// Runs handlers until Stop, even while there are none.
  void Run();
  void Stop();

 private:
  std::unique_ptr<boost::asio::io_context> io_;
};

/// Runs `work` on the loop's thread, after what is already queued. Safe on any thread.
void Post(boost::asio::io_context& io, std::function<void()> work);

/// How a thread that nobody waits for reaches its owner, who may be gone, and the loop too.
class Mailbox {
 public:
  /// Like Post, but the work never runs once the mailbox has been destroyed.
  using Sender = std::function<void(std::function<void()>)>;

  explicit Mailbox(boost::asio::io_context& io);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  [[nodiscard]] Sender MakeSender() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace dslaunch
