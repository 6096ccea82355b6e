#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"

namespace dslaunch {

/// Runs one hook for each event, in order and one at a time. Nothing waits for it, and whatever
/// goes wrong is only a warning.
class HookQueue {
 public:
  struct Call {
    std::string event;   ///< Its name, for a warning.
    std::string script;  ///< For /bin/sh.
    std::vector<std::string> arguments;
    Environment environment;
    std::string input;
  };

  /// `name` reads like "the webhook".
  HookQueue(boost::asio::io_context& io, std::string name, Duration timeout,
            std::function<void()> on_idle);
  HookQueue(const HookQueue&) = delete;
  HookQueue& operator=(const HookQueue&) = delete;
  /// Kills the call that runs.
  ~HookQueue();

  void Add(Call call);
  /// The job is over. From now on, all calls but the last have one timeout between them.
  void Close() { backlog_ends_at_ = Clock::now() + timeout_; }
  [[nodiscard]] bool IsIdle() const { return calls_.empty(); }

 private:
  void StartNext();
  void ReadWords();
  /// Returns false at their end.
  bool ReadSomeWords();
  void Poll();
  void EndCall(const std::string& problem);
  void Warn(const std::string& event, const std::string& problem);

  boost::asio::io_context* io_;
  std::string name_;
  Duration timeout_;
  std::function<void()> on_idle_;
  std::deque<Call> calls_;  ///< The first is the one that runs.
  std::optional<Clock::time_point> backlog_ends_at_;
  pid_t pid_ = 0;
  Clock::time_point started_at_;
  std::optional<WatchedFd> words_;
  std::string last_words_;
  Timer read_pause_;
  Timer poll_;
  int warnings_ = 0;
};

}  // namespace dslaunch
