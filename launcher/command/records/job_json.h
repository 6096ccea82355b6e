#pragma once

#include <span>
#include <string>

#include "launcher/command/records/job_view.h"

// What --json prints: the fields of --report, and more. docs/reference.md lists them.

namespace dslaunch {

[[nodiscard]] std::string FormatJsonStatus(const JobView& job);

[[nodiscard]] std::string FormatJsonJobList(std::span<const JobView> jobs);

/// The status, with the job's events and curve.
[[nodiscard]] std::string FormatJsonHistory(const JobView& job);

}  // namespace dslaunch
