#pragma once

#include "dslaunch/v1/report.pb.h"

namespace dslaunch {

/// Every report passes through here before it is printed, stored or sent to `dslaunch status`.
[[nodiscard]] v1::Report Redacted(v1::Report report);

}  // namespace dslaunch
