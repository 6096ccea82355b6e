#pragma once

#include "launcher/command/flags/arguments.h"
#include "launcher/model/description/output_options.h"

namespace dslaunch {

/// Takes --report and --junit alone. Throws UsageError if either would replace an input.
[[nodiscard]] OutputOptions ReadReportFlags(Arguments& arguments);

/// Takes every flag that shapes the console, the log files and the reports.
[[nodiscard]] OutputOptions ReadOutputFlags(Arguments& arguments);

}  // namespace dslaunch
