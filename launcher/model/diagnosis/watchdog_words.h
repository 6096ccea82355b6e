#pragma once

#include <optional>
#include <string_view>

#include "dslaunch/v1/messages.pb.h"

// What NCCL's watchdog in PyTorch prints when a collective times out.
namespace dslaunch {

/// Whether the line is worth keeping, however much a rank prints after it.
[[nodiscard]] bool IsWatchdogLine(std::string_view line);

/// Whether those lines say that the watchdog has ended the rank for want of its peers.
[[nodiscard]] bool WatchdogGaveUp(const v1::RankEnded& end);

/// What they say of the default group, for a job that has no Flight Recorder.
[[nodiscard]] std::optional<v1::RankRecord> RecordFromWatchdog(const v1::RankEnded& end);

}  // namespace dslaunch
