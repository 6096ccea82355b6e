#pragma once

#include <string>

#include "dslaunch/v1/chronicle.pb.h"

// What hooks are sent. `report` is the job as it was then, redacted.

namespace dslaunch {

/// "llama: attempt 1 failed: rank 3 on gpu-b (pid 7) was killed by SIGKILL; restart 1 of 3"
[[nodiscard]] std::string FormatEventLine(const v1::Happening& happening, const v1::Report& report);

/// One line: the report without its ranks, and the event. docs/reference.md lists the fields.
[[nodiscard]] std::string FormatEventJson(const v1::Happening& happening, const v1::Report& report);

/// For one of Slack's incoming webhooks. Nothing in it can mention a person or make a link.
[[nodiscard]] std::string FormatSlackMessage(const v1::Happening& happening,
                                             const v1::Report& report);

}  // namespace dslaunch
