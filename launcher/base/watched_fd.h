#pragma once

#include <functional>
#include <memory>

#include "launcher/base/fd.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// Owns a descriptor, makes it non-blocking and says when it is ready. Each callback runs once,
/// may find nothing to do, and never runs after destruction.
class WatchedFd {
 public:
  WatchedFd(boost::asio::io_context& io, UniqueFd fd);
  WatchedFd(const WatchedFd&) = delete;
  WatchedFd& operator=(const WatchedFd&) = delete;
  ~WatchedFd();

  [[nodiscard]] int Get() const;

  /// Each replaces a callback of its kind that is still waiting.
  void WhenReadable(std::function<void()> callback);
  void WhenWritable(std::function<void()> callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace dslaunch
