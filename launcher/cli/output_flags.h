#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/output/options.h"

namespace dslaunch {

/// Takes --report and --junit alone. Throws UsageError if either would replace an input.
[[nodiscard]] OutputOptions ReadReportFlags(Arguments& arguments);

/// Takes every flag that shapes the console, the log files and the reports.
[[nodiscard]] OutputOptions ReadOutputFlags(Arguments& arguments);

}  // namespace dslaunch
