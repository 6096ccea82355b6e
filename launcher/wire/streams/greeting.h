#pragma once

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// A greeting with this build's version and protocol number.
[[nodiscard]] v1::Greeting MakeGreeting();

/// How often an agent sends a heartbeat.
[[nodiscard]] Duration HeartbeatInterval(Duration timeout);

/// After this long a silence, both sides try for a new connection beside the old one: TCP's own
/// back-off could outlast the timeout even though the network is back.
[[nodiscard]] Duration ReconnectAfter(Duration timeout);

}  // namespace dslaunch
