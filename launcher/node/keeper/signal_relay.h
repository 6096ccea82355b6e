#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <set>

#include "launcher/base/timer.h"

namespace dslaunch {

/// Passes SIGUSR1 and SIGUSR2 on to each rank's program, behind any wrapper. Without a handler
/// either would kill it, so the signal is held until there is one.
class SignalRelay {
 public:
  /// `on_held` is told of a signal that some rank cannot take yet.
  SignalRelay(boost::asio::io_context& io, std::function<void(int)> on_held);

  /// The rank is about to be spawned, and signals from now on are for it too.
  void Expect(Rank rank) { ranks_[rank] = {}; }
  void OnSpawned(Rank rank, pid_t pid) { ranks_[rank].pid = pid; }
  void OnEnded(Rank rank) { ranks_.erase(rank); }
  void Clear() { ranks_.clear(); }

  void Pass(int signal);

 private:
  struct Recipient {
    pid_t pid = 0;
    std::set<int> held;
  };

  /// Returns the signals that are still held.
  std::set<int> Deliver();

  std::function<void(int)> on_held_;
  std::map<Rank, Recipient> ranks_;
  Timer next_try_;
};

}  // namespace dslaunch
