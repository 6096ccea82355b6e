#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/output/options.h"

namespace dslaunch {

/// Takes --report and --junit alone. Never throws UsageError.
[[nodiscard]] OutputOptions ReadReportFlags(Arguments& arguments);

/// Takes every flag that shapes the console, the log files and the reports.
[[nodiscard]] OutputOptions ReadOutputFlags(Arguments& arguments);

}  // namespace dslaunch
