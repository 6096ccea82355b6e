#include "launcher/coordinator/node_reports.h"

#include <utility>

namespace dslaunch {

NodeReports::NodeReports(v1::Report report, const std::vector<Member>& members)
    : common_(std::move(report)) {
  constexpr int kMostAbsentNodes = 64;
  if (common_.absent_nodes_size() > kMostAbsentNodes) common_.clear_absent_nodes();
  if (members.size() * common_.world_size() <= kMostEntries) return;
  for (const Member& member : members) {
    const auto first = common_.ranks().begin() + member.first_rank;
    own_ranks_[member.node].assign(first, first + member.rank_count);
  }
  common_.clear_ranks();
  if (common_.has_cause()) {
    common_.mutable_cause()->mutable_message()->append(
        "\nOnly this node's ranks are counted here; the first node has them all.");
  }
}

v1::Report NodeReports::For(NodeId node) const {
  v1::Report report = common_;
  if (const auto own = own_ranks_.find(node); own != own_ranks_.end()) {
    report.mutable_ranks()->Assign(own->second.begin(), own->second.end());
  }
  return report;
}

}  // namespace dslaunch
