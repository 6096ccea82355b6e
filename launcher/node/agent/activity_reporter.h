#pragma once

#include <functional>
#include <map>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/timer.h"

namespace dslaunch {

/// Tells the coordinator that the ranks are alive: at once after a silence, then at intervals.
class ActivityReporter {
 public:
  /// While `is_held_back`, the silence is of our own making, and counts as activity.
  ActivityReporter(boost::asio::io_context& io, Duration interval,
                   std::function<bool()> is_held_back, std::function<void(v1::Activity)> send);

  void Note();
  void NoteCollectives();
  void NoteProgress(Rank rank, v1::Progress progress);

  /// Null if the rank has not reported.
  [[nodiscard]] const v1::Progress* Latest(Rank rank) const;

 private:
  struct Track {
    v1::Progress latest;
    bool is_new = false;
    std::int64_t marked_step = 0;  ///< Where the rate is measured from.
    Clock::time_point marked_at;
  };

  void Report();

  Duration interval_;
  std::function<bool()> is_held_back_;
  std::function<void(v1::Activity)> send_;
  std::map<Rank, Track> tracks_;
  bool has_news_ = false;
  bool has_new_collectives_ = false;
  Timer next_report_;
};

}  // namespace dslaunch
