#pragma once

#include <functional>
#include <memory>

#include "launcher/base/types.h"

namespace dslaunch {

/// A one-shot timer whose callback never runs after Cancel, a new Start or destruction. (A bare
/// Asio timer still runs a handler that was already queued.)
class Timer {
 public:
  explicit Timer(boost::asio::io_context& io);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  void StartAt(Clock::time_point when, std::function<void()> callback);
  void StartAfter(Clock::duration delay, std::function<void()> callback);
  void Cancel();
  [[nodiscard]] bool IsRunning() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace dslaunch
