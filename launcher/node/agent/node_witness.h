#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/timer.h"
#include "launcher/base/types.h"
#include "launcher/node/agent/blocking_task.h"
#include "launcher/node/agent/plan/node_plan.h"
#include "launcher/node/inspect/gpu_census.h"
#include "launcher/node/inspect/kernel_evidence.h"
#include "launcher/node/inspect/watched_rank.h"

namespace dslaunch {

/// Adds what the node knows to the news of a rank's end. Make it just before the ranks start.
class NodeWitness {
 public:
  using Done = std::function<void(v1::RankEnded)>;

  NodeWitness(boost::asio::io_context& io, const NodePlan& plan, const v1::Assignment& assignment);

  /// `variables` are the rank's own, on top of the plan's.
  void PrepareRank(Rank rank, const Environment& variables);
  void OnStarted(const WatchedRank& rank) { started_.push_back(rank); }
  /// From now on the ranks that are stopped are suspects too.
  void NoteUnknownCause() { is_cause_unknown_ = true; }

  /// Calls back at once, unless a GPU may be involved. Then it takes a few seconds at most, and
  /// never calls back after destruction.
  void Testify(v1::RankEnded ended, pid_t pid, int wait_status, Done done);

 private:
  void AddSettings(v1::RankEnded& ended) const;
  [[nodiscard]] bool NeedsCensus(const v1::RankEnded& ended);
  void WithCensus(std::function<void()> use);
  void OnCensus(GpuCensus census);

  boost::asio::io_context* io_;
  std::vector<Gpu> known_gpus_;
  Environment shared_settings_;
  std::string interface_;
  std::map<Rank, Environment> settings_;  ///< Only the variables that choose GPUs and networks.
  std::vector<WatchedRank> started_;
  bool is_cause_unknown_ = false;
  KernelEvidence kernel_;
  GpuCensus census_;
  std::optional<Clock::time_point> census_at_;
  std::vector<std::function<void()>> awaiting_census_;
  std::optional<BlockingTask> census_work_;
  Timer census_limit_;
};

}  // namespace dslaunch
