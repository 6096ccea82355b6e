#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/base/timer.h"
#include "launcher/node/agent/blocking_task.h"
#include "launcher/node/collectives/recorders.h"

namespace dslaunch {

/// Follows the collectives of one attempt's ranks. Dumps are read off the loop.
class CollectiveWatch {
 public:
  using Records = std::vector<v1::RankRecord>;

  /// Calls `on_new_calls` after each `interval` in which a rank has called a collective.
  CollectiveWatch(boost::asio::io_context& io, std::shared_ptr<const Recorders> recorders,
                  Duration interval, std::function<void()> on_new_calls);

  void PrepareRank(Rank rank, Environment& variables) const {
    recorders_->PrepareRank(rank, variables);
  }

  [[nodiscard]] std::vector<Recorders::BackwardPasses> ReadBackwardPasses() const {
    return recorders_->ReadBackwardPasses();
  }

  /// Both call back in bounded time, and at once if there is nothing to read.
  void ReadRunning(std::vector<Rank> ranks, bool is_glance, std::function<void(Records)> done);
  void ReadFailed(Rank rank, std::vector<std::string> last_lines,
                  std::function<void(Records)> done);

 private:
  struct Reading {
    explicit Reading(boost::asio::io_context& io) : deadline(io) {}

    Timer deadline;  ///< The user's files may be on a server that is stuck.
    std::optional<BlockingTask> work;
  };

  void LookForNewCalls();
  void Read(Duration patience, std::function<Records()> read, std::function<void(Records)> done);

  boost::asio::io_context* io_;
  std::shared_ptr<const Recorders> recorders_;
  Duration interval_;
  std::function<void()> on_new_calls_;
  std::uint64_t call_count_ = 0;
  Timer next_look_;
  std::list<Reading> readings_;
};

}  // namespace dslaunch
