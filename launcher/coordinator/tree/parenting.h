#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launcher/coordinator/reach/reach.h"
#include "launcher/wire/streams/parent.h"

// The one piece of the coordinator's code that runs inside agents.
namespace dslaunch {

/// Makes the way to a parent's children, and says in `serving` where they may dial in. The context
/// has no nodes. Throws if this node cannot be a parent.
using ReachChildren = std::function<std::unique_ptr<Reach>(
    const ReachContext&, const v1::BranchSetup&, v1::FromParent::Serving& serving)>;

/// By ssh, by daemons or through a door, as the setup says.
[[nodiscard]] std::unique_ptr<Reach> ReachRealChildren(const ReachContext& context,
                                                       const v1::BranchSetup& setup,
                                                       v1::FromParent::Serving& serving);

[[nodiscard]] MakeParent Parenting(ReachChildren reach_children = ReachRealChildren);

}  // namespace dslaunch
