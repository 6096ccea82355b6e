#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "dslaunch/v1/events.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/job/failure.h"

// Makes a job's events. Their times are left for the caller to set.
namespace dslaunch::event {

using internal::Event;

/// The job's clock starts at zero. These two convert its times to an event's numbers and back.
[[nodiscard]] inline std::int64_t Ticks(Clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}
[[nodiscard]] inline Clock::time_point TimeOf(std::int64_t ticks) {
  return Clock::time_point(std::chrono::nanoseconds(ticks));
}

[[nodiscard]] Event NodeSaid(NodeId node, const std::string& host, v1::FromAgent message);
[[nodiscard]] Event Faults(const std::map<NodeId, NodeFault>& faults);
[[nodiscard]] Event RendezvousFound(std::uint64_t search);
[[nodiscard]] Event StopSignal(int signal);
[[nodiscard]] Event Abort(const Failure& failure);

}  // namespace dslaunch::event
