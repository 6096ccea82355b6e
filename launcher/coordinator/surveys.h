#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "launcher/base/timer.h"
#include "launcher/coordinator/fleet.h"
#include "launcher/model/diagnosis/stacks.h"
#include "launcher/model/job/job.h"

namespace dslaunch {

/// Asks the latest attempt's nodes to look at their ranks, and gathers the answers.
class Surveys {
 public:
  Surveys(boost::asio::io_context& io, Fleet& fleet, const Job& job, std::uint64_t last_question)
      : io_(&io), fleet_(&fleet), job_(&job), last_question_(last_question) {}

  /// All call back later, with what was answered in time.
  void Ask(v1::Survey::Kind kind, std::function<void(const v1::Surveyed&)> done);
  void MeasureUsage(std::function<void(std::vector<v1::RankUsage>)> done);
  void DescribeStacks(std::function<void(std::string)> done);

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
  const Job* job_;
  std::uint64_t last_question_;
  std::map<std::uint64_t, Open> open_;
};

}  // namespace dslaunch
