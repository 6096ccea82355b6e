#include "launcher/wire/streams/greeting.h"

#include <algorithm>

namespace dslaunch {

v1::Greeting MakeGreeting() {
  v1::Greeting greeting;
  greeting.set_version(DSLAUNCH_VERSION);
  greeting.set_protocol(1);  // Raise it with any change to messages that a peer must not ignore.
  return greeting;
}

Duration HeartbeatInterval(Duration timeout) {
  return std::clamp(timeout / 15, Duration(10), Duration(2000));
}

Duration ReconnectAfter(Duration timeout) { return std::min(timeout / 4, Duration(10'000)); }

}  // namespace dslaunch
