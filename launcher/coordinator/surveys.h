#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "launcher/base/timer.h"
#include "launcher/coordinator/fleet.h"

namespace dslaunch {

/// Asks nodes to look at their ranks, and gathers the answers.
class Surveys {
 public:
  Surveys(boost::asio::io_context& io, Fleet& fleet) : io_(&io), fleet_(&fleet) {}

  /// Calls back later with all the answers that came in time, merged.
  void Ask(Attempt attempt, const std::vector<NodeId>& nodes, v1::Survey::Kind kind,
           std::function<void(const v1::Surveyed&)> done);

  void OnAnswer(NodeId node, std::uint64_t question, const v1::Surveyed& answer);

 private:
  struct Open {
    explicit Open(boost::asio::io_context& io) : deadline(io) {}

    std::set<NodeId> awaited;
    v1::Surveyed answers;
    std::function<void(const v1::Surveyed&)> done;
    Timer deadline;
  };

  void Close(std::uint64_t question);

  boost::asio::io_context* io_;
  Fleet* fleet_;
  std::uint64_t last_question_ = 0;
  std::map<std::uint64_t, Open> open_;
};

}  // namespace dslaunch
