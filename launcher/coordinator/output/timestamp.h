#pragma once

#include <string>

#include "launcher/coordinator/output/rank_stream.h"

namespace dslaunch {

/// "2031-05-04T13:02:01.250", in this machine's time zone.
[[nodiscard]] std::string LocalTimestamp(WallTime time);

/// "2031-05-04T11:02:01.250Z".
[[nodiscard]] std::string UtcTimestamp(WallTime time);

}  // namespace dslaunch
