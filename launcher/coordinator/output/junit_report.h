#pragma once

#include <string>

#include "dslaunch/v1/report.pb.h"

namespace dslaunch {

/// The text of --junit: a test case for each rank, and one for a cause that is no rank's.
[[nodiscard]] std::string FormatJunitReport(const v1::Report& report);

}  // namespace dslaunch
