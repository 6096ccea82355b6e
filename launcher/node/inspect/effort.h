#pragma once

#include <sys/types.h>

#include <vector>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/base/proc.h"

// Whether a rank that takes no step is still getting something done.
namespace dslaunch {

/// Sets the stack's counters of work, from `root` and its descendants.
void CountWork(pid_t root, v1::RankStack& stack);

/// Whether a busy Python goes round a line or two of its own. One that computes spends its time in
/// a few calls, or moves between functions. It takes up to a second.
[[nodiscard]] bool SpinsInPython(pid_t pid, const std::vector<Mapping>& mappings);

}  // namespace dslaunch
