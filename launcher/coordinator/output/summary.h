#pragma once

#include <cstdint>
#include <string>

#include "dslaunch/v1/report.pb.h"

namespace dslaunch {

/// How the job ended, for a person: printable lines, without "dslaunch: " or a final newline.
[[nodiscard]] std::string FormatSummary(const v1::Report& report);

/// The same for one attempt's cause: its message and the rank's last words.
[[nodiscard]] std::string DescribeCause(const v1::Cause& cause);

/// The message's first line and the exception, as one printable line.
[[nodiscard]] std::string Headline(const v1::Cause& cause);

/// "step 120 of 500 (24%), 9.8/s, loss 0.531, 38 s left"
[[nodiscard]] std::string DescribeProgress(const v1::Progress& progress);

/// "9.8/s", "stale (2 min 5 s)", or empty.
[[nodiscard]] std::string DescribeRate(const v1::Progress& progress);

[[nodiscard]] std::string FormatSeconds(double seconds);

[[nodiscard]] std::uint32_t CountRestarts(const v1::Report& report);

/// "97.2% of the time"
[[nodiscard]] std::string DescribeTraining(const v1::Report& report);

/// A GitHub Actions ::error command that holds the summary, on one line.
[[nodiscard]] std::string FormatAnnotation(const v1::Report& report);

/// "exit code 3" or "SIGSEGV"; empty if the rank has neither.
[[nodiscard]] std::string DescribeEnd(const v1::RankReport& rank);

}  // namespace dslaunch
