#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "dslaunch/v1/report.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/description/output_options.h"

namespace dslaunch {

/// Removes earlier --report and --junit files, so that a stale one is never taken for this job's.
/// Throws UsageError if one of them could not be written later.
void ClearReportFiles(const OutputOptions& options);

/// Writes each atomically, but for StreamedReports, with the mode of the file that it succeeds.
/// Throws std::system_error, after trying both. A path whose reader stalls joins `given_up` and is
/// skipped from then on, as it may hold half a report.
void WriteReportFiles(const OutputOptions& options, const v1::Report& report,
                      std::set<std::filesystem::path>& given_up);

/// Any other text, in the same way. Throws std::system_error.
void WriteLikeReport(const std::filesystem::path& path, std::string_view text);

struct StreamedReport {
  Stream stream = Stream::kStdout;
  std::string text;
};

/// The reports that go to our stdout or stderr, where they must queue behind the job's output.
[[nodiscard]] std::vector<StreamedReport> StreamedReports(const OutputOptions& options,
                                                          const v1::Report& report);

/// The text of --report. docs/reference.md lists the fields.
[[nodiscard]] std::string FormatJsonReport(const v1::Report& report);

/// The text of --junit: a test case for each rank, and one for a cause that is no rank's.
[[nodiscard]] std::string FormatJunitReport(const v1::Report& report);

}  // namespace dslaunch
