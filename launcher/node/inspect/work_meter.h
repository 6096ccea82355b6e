#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/base/process_stat.h"
#include "launcher/base/types.h"
#include "launcher/node/inspect/monitors.h"

namespace dslaunch {

/// Tells background work, such as an upload, from helpers that only wait, such as an ssh agent.
/// A process works if it writes, computes, waits for a disk or moves data over TCP, and while it
/// sleeps between such steps. A monitor never does. Time is counted in looks, so that a pause of
/// the whole job is not taken for idleness.
class WorkMeter {
 public:
  static constexpr Duration kLookInterval = std::chrono::seconds(1);
  static constexpr Duration kGlanceInterval{4};
  static constexpr int kIdleLooks = 5;
  /// A process with a connection, or with work under way, may be waiting for an answer.
  static constexpr int kIdleLooksIfConnected = 20;

  /// Watches the descendants of `ancestor` from now on, but for the `spared`.
  explicit WorkMeter(pid_t ancestor, std::set<pid_t> spared = {});

  /// Call every kLookInterval.
  void Look();

  /// Notes what the shells that sleep run in between. Call every kGlanceInterval while it says
  /// that there are any.
  bool Glance();

  [[nodiscard]] bool HasLooked() const { return looks_ > 0; }
  [[nodiscard]] bool AreAllIdle() const;

  /// "rsync (pid 7), sh (pid 5)": those that have worked lately, or all until it has looked.
  [[nodiscard]] std::string NameWorkers() const;
  [[nodiscard]] std::string NameAll() const;

 private:
  struct Track {
    ProcessStat process;
    std::uint64_t written_bytes = 0;
    std::uint64_t tcp_bytes = 0;
    bool is_connected = false;
    bool is_blocked_writing = false;
    bool is_monitor = false;
    bool is_under_way = false;        ///< It has written or sent something since the first look.
    std::optional<MonitorLoop> loop;  ///< For a shell that has run `sleep`.
    int busy_until = 0;               ///< Both are numbers of looks.
    int may_get_answer_until = kIdleLooksIfConnected;
  };

  [[nodiscard]] std::vector<Track> Measure() const;
  void MarkMonitors();
  void CreditSleeps();
  [[nodiscard]] Track* Find(pid_t pid);
  [[nodiscard]] std::string Name(bool workers_only) const;

  pid_t ancestor_;
  std::set<pid_t> spared_;
  std::vector<Track> tracks_;
  int looks_ = 0;
  int last_work_ = 0;  ///< The last look at which anything worked, sleeps aside.
};

}  // namespace dslaunch
