#pragma once

#include <functional>
#include <memory>

namespace boost::asio {
class io_context;
}

namespace dslaunch {

/// Runs work that may block for ever on a thread that nobody waits for.
class BackgroundWork {
 public:
  /// What is left to do on the loop's thread. If the work threw, this throws the same.
  using Sequel = std::function<void()>;

  /// `work` must own all that it touches. `done` runs on the loop, and never after destruction.
  BackgroundWork(boost::asio::io_context& io, std::function<Sequel()> work,
                 std::function<void(const Sequel&)> done);
  BackgroundWork(const BackgroundWork&) = delete;
  BackgroundWork& operator=(const BackgroundWork&) = delete;
  ~BackgroundWork();

  [[nodiscard]] bool IsRunning() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace dslaunch
