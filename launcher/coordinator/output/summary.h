#pragma once

#include <string>

#include "dslaunch/v1/report.pb.h"

namespace dslaunch {

/// How the job ended, for a person: printable lines, without "dslaunch: " or a final newline.
[[nodiscard]] std::string FormatSummary(const v1::Report& report);

/// "97.2% of the time"
[[nodiscard]] std::string DescribeTraining(const v1::Report& report);

/// A GitHub Actions ::error command that holds the summary, on one line.
[[nodiscard]] std::string FormatAnnotation(const v1::Report& report);

/// "exit code 3" or "SIGSEGV"; empty if the rank has neither.
[[nodiscard]] std::string DescribeEnd(const v1::RankReport& rank);

}  // namespace dslaunch
