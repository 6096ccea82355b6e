#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <set>

#include "dslaunch/v1/keeper.pb.h"
#include "launcher/base/timer.h"
#include "launcher/node/inspect/work_meter.h"
#include "launcher/node/keeper/standbys.h"
#include "launcher/node/keeper/stop_sequence.h"

namespace dslaunch {

/// Brings one attempt's processes to their end, in the keeper: on an order to stop, or when the
/// ranks have succeeded and left some behind. Of those, work is waited for and the idle are ended.
class Teardown {
 public:
  /// It leaves the `standbys` alone.
  Teardown(boost::asio::io_context& io, const Standbys& standbys,
           std::function<void(const internal::FromKeeper&)> tell);

  void AddRank(pid_t pid) { ranks_.insert(pid); }
  void Stop(int signal);
  void Suspend(bool suspended) { is_suspended_ = suspended; }

  /// Call whenever a child has died, and no rank but some other process is left.
  void OnLeftovers(bool ranks_succeeded);

  [[nodiscard]] bool HasSignalled() const { return sequence_ || is_killing_; }
  /// Whether the attempt is coming to its end.
  [[nodiscard]] bool HasBegun() const { return HasSignalled() || leftovers_; }

 private:
  void Look();
  void Glance();
  void EndIdleHelpers();
  void Kill();

  boost::asio::io_context* io_;
  const Standbys* standbys_;
  std::function<void(const internal::FromKeeper&)> tell_;
  std::set<pid_t> ranks_;
  std::optional<StopSequence> sequence_;
  bool is_killing_ = false;
  bool is_suspended_ = false;

  std::optional<WorkMeter> leftovers_;
  bool ranks_succeeded_ = false;
  bool has_announced_work_ = false;
  bool has_cut_work_short_ = false;
  int postponed_signal_ = 0;
  Timer next_look_;
  Timer next_glance_;
  Timer idle_grace_;
};

}  // namespace dslaunch
