#pragma once

#include <csignal>
#include <functional>
#include <span>

#include "launcher/base/watched_fd.h"

namespace dslaunch {

/// Holds the signals back until a SignalWatcher takes them. Call it before any thread starts.
void BlockSignals(std::span<const int> signals);

/// For its life, on this thread. A thread or child started meanwhile inherits that.
class AllSignalsBlocked {
 public:
  AllSignalsBlocked();
  AllSignalsBlocked(const AllSignalsBlocked&) = delete;
  AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;
  ~AllSignalsBlocked();

 private:
  sigset_t before_{};
};

/// Delivers blocked signals as ordinary events, so no code ever runs in a signal handler.
class SignalWatcher {
 public:
  SignalWatcher(boost::asio::io_context& io, std::span<const int> signals,
                std::function<void(int)> on_signal);

 private:
  void Wait();

  WatchedFd fd_;
  std::function<void(int)> on_signal_;
};

}  // namespace dslaunch
