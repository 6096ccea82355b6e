#pragma once

#include <memory>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/node/agent/plan/node_plan.h"

namespace dslaunch {

struct CheckedNode {
  v1::Checked found;                     ///< All but its health.
  std::shared_ptr<const NodePlan> plan;  ///< Null if the node cannot run the job.
};

/// What `dslaunch check` wants to know about this machine.
[[nodiscard]] CheckedNode CheckNode(const v1::NodeSetup& setup);

}  // namespace dslaunch
