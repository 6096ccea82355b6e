#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "dslaunch/v1/report.pb.h"
#include "launcher/model/job/attempt_state.h"

namespace dslaunch {

/// The job's final report, as each joined node gets it. Telling every node of every rank grows with
/// the square of the job, so in a large one a node hears only of its own ranks.
class NodeReports {
 public:
  /// Nodes times ranks, up to which all get the whole report.
  static constexpr std::size_t kMostEntries = 65'536;

  NodeReports(v1::Report report, const std::vector<Member>& members);

  [[nodiscard]] v1::Report For(NodeId node) const;

 private:
  v1::Report common_;
  std::map<NodeId, std::vector<v1::RankReport>> own_ranks_;
};

}  // namespace dslaunch
