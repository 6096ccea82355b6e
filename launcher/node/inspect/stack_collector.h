#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/node/inspect/watched_rank.h"

namespace boost::asio {
class io_context;
}

namespace dslaunch {

/// Finds out where one attempt's ranks are. It costs next to nothing until it is asked.
class StackCollector {
 public:
  /// `folder` is private to the job, and `environment` is what the ranks inherit.
  StackCollector(boost::asio::io_context& io, std::filesystem::path folder,
                 const Environment& environment);
  StackCollector(const StackCollector&) = delete;
  StackCollector& operator=(const StackCollector&) = delete;
  /// Ends any tool that is still running.
  ~StackCollector();

  /// Adds to a rank's own variables what it needs in order to be asked.
  void PrepareRank(Rank rank, Environment& variables);

  /// Calls back within kLongestCollection, unless destroyed first. Calls may overlap.
  void Collect(std::vector<WatchedRank> ranks, v1::Survey::Kind kind,
               std::function<void(std::vector<v1::RankStack>)> done);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace dslaunch
