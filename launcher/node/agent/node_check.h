#pragma once

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

/// What `dslaunch check` wants to know about this machine.
[[nodiscard]] v1::Checked CheckNode(const v1::NodeSetup& setup);

}  // namespace dslaunch
