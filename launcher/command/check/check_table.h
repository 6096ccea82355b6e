#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

/// What `dslaunch check` learned of one node.
struct NodeCheck {
  std::string host;
  std::string failure;  ///< Why it could not be asked, if it could not.
  std::optional<v1::Checked> checked;
  std::optional<std::int64_t> clock_skew_us;  ///< Its clock less ours.
  std::size_t peers_tried = 0;
  /// For each peer that it could not reach, that peer's name and the reason.
  std::vector<std::pair<std::string, std::string>> peers_missed;
};

/// What would keep a job from starting on the node.
[[nodiscard]] std::vector<std::string> ProblemsOf(const NodeCheck& node);

/// The table, then each problem and warning, then the verdict.
[[nodiscard]] std::string FormatChecks(const std::vector<NodeCheck>& nodes, bool has_program);

}  // namespace dslaunch
