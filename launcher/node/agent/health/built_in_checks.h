#pragma once

#include <string>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/node/agent/plan/node_plan.h"

// A dead file server or GPU driver can block these for ever.
namespace dslaunch {

struct BuiltInFindings {
  v1::Health health;
  bool has_seen_gpus = false;  ///< Otherwise the lack of a failure says nothing about them.
};

/// Looks at the GPUs and disks. Only the loss of a GPU that the plan gave to the job is a failure,
/// since a job may well run despite the rest. Unless `is_thorough`, the driver is asked only if the
/// plan has such GPUs.
[[nodiscard]] BuiltInFindings RunBuiltInChecks(const NodePlan& plan, bool is_thorough);

/// Throws NodeProblem if processes from an earlier agent's ranks are still on this node.
void RefuseEarlierRanks(const v1::Prepare& order);

}  // namespace dslaunch
