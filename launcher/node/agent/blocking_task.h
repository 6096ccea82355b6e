#pragma once

#include <functional>

#include "launcher/base/event_loop.h"

namespace dslaunch {

/// Runs work that may block for ever on a thread that nobody waits for.
class BlockingTask {
 public:
  /// What is left to do on the loop's thread. If the work threw, this throws the same.
  using Sequel = std::function<void()>;

  /// `work` must own all that it touches. `done` runs on the loop, and never after destruction.
  BlockingTask(boost::asio::io_context& io, std::function<Sequel()> work,
               std::function<void(const Sequel&)> done);

  [[nodiscard]] bool IsRunning() const { return done_ != nullptr; }

 private:
  std::function<void(const Sequel&)> done_;  ///< Empty once it has been called.
  Mailbox mailbox_;
};

}  // namespace dslaunch
