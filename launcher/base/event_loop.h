#pragma once

#include <functional>
#include <memory>

namespace boost::asio {
class io_context;
}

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

}  // namespace dslaunch
