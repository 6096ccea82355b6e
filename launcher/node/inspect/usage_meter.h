#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/node/inspect/watched_rank.h"

namespace boost::asio {
class io_context;
}

namespace dslaunch {

/// Measures what ranks use. It costs nothing until it is asked.
class UsageMeter {
 public:
  explicit UsageMeter(boost::asio::io_context& io);
  UsageMeter(const UsageMeter&) = delete;
  UsageMeter& operator=(const UsageMeter&) = delete;
  ~UsageMeter();

  /// Calls back within a second, unless destroyed first. Calls may overlap.
  void Measure(std::vector<WatchedRank> ranks,
               std::function<void(std::vector<v1::RankUsage>)> done);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace dslaunch
