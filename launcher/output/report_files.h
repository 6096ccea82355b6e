#pragma once

#include "dslaunch/v1/report.pb.h"
#include "launcher/output/options.h"

namespace dslaunch {

/// Removes earlier --report and --junit files, so that a stale one is never taken for this job's.
/// Throws UsageError if one of them could not be written later.
void ClearReportFiles(const OutputOptions& options);

/// Writes each atomically. Throws std::system_error, after trying both.
void WriteReportFiles(const OutputOptions& options, const v1::Report& report);

}  // namespace dslaunch
