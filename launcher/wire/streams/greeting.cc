#include "launcher/wire/streams/greeting.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace dslaunch {
namespace {

// A feature that an older peer would silently ignore gets a name here.
constexpr std::array kCapabilities = {"ranks", "store", "probes", "surveys", "batches", "asking"};

const std::string* FindMissing(const v1::Greeting& wanting, const v1::Greeting& offering) {
  for (const std::string& needed : wanting.needed_capabilities()) {
    if (std::ranges::find(offering.capabilities(), needed) == offering.capabilities().end()) {
      return &needed;
    }
  }
  return nullptr;
}

}  // namespace

v1::Greeting MakeGreeting() {
  v1::Greeting greeting;
  greeting.set_version(DSLAUNCH_VERSION);
  for (const char* capability : kCapabilities) {
    greeting.add_capabilities(capability);
    greeting.add_needed_capabilities(capability);
  }
  return greeting;
}

std::optional<std::string> FindIncompatibility(const v1::Greeting& coordinator,
                                               const v1::Greeting& agent) {
  constexpr std::string_view kText =
      "the {} (dslaunch {}) lacks {:?}, which the {} (dslaunch {}) needs; install the same "
      "version on both";
  if (const std::string* missing = FindMissing(coordinator, agent)) {
    return fmt::format(kText, "agent", agent.version(), *missing, "coordinator",
                       coordinator.version());
  }
  if (const std::string* missing = FindMissing(agent, coordinator)) {
    return fmt::format(kText, "coordinator", coordinator.version(), *missing, "agent",
                       agent.version());
  }
  return std::nullopt;
}

Duration HeartbeatInterval(Duration timeout) {
  return std::clamp(timeout / 15, Duration(10), Duration(2000));
}

Duration ReconnectAfter(Duration timeout) { return std::min(timeout / 4, Duration(10'000)); }

}  // namespace dslaunch
