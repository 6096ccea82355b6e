#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "dslaunch/v1/jobs.pb.h"

// What `dslaunch ps` and `dslaunch status` print. No I/O.

namespace dslaunch {

struct JobView {
  std::string id;
  std::string state;  ///< KnownJob::StateName, or "unresponsive".
  /// With the launcher's own latest report, if it answered.
  v1::JobRecord record;
  std::vector<v1::RankUsage> usage;
  std::string remark;  ///< Why there is less to show than usual.
};

[[nodiscard]] std::string FormatJobList(std::span<const JobView> jobs);

/// With more ranks than fit in `most_lines`, those in trouble are the ones shown.
[[nodiscard]] std::string FormatStatus(const JobView& job, std::size_t most_lines = SIZE_MAX);

/// The parts of that. The first is one line.
[[nodiscard]] std::string FormatTitle(const JobView& job);
[[nodiscard]] std::string FormatRankTable(const JobView& job, std::size_t most_lines);

}  // namespace dslaunch
