#pragma once

#include <string>

#include "dslaunch/v1/report.pb.h"

namespace dslaunch {

/// The text of --report. docs/reference.md lists the fields.
[[nodiscard]] std::string FormatJsonReport(const v1::Report& report);

}  // namespace dslaunch
