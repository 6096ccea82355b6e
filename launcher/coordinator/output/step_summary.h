#pragma once

#include <string>

#include "dslaunch/v1/report.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// For the page of a GitHub Actions run. Users' text stands only in HTML, where Markdown is inert.
[[nodiscard]] std::string FormatStepSummary(const v1::Report& report);

/// Appends that to GITHUB_STEP_SUMMARY, if there is one. A failure changes nothing about the job.
void WriteStepSummary(const v1::Report& report, const Environment& environment);

}  // namespace dslaunch
