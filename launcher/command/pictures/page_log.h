#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>

#include "launcher/base/types.h"
#include "launcher/command/records/job_view.h"

namespace dslaunch {

/// As much of a job's output as a page can hold, redacted, since pages get passed on.
struct PageLog {
  struct Line {
    double seconds = 0;  ///< Since the job began.
    Attempt attempt = 0;
    std::optional<Rank> rank;  ///< Unset for the launcher's own words.
    std::string text;
  };

  std::deque<Line> lines;
  std::uint64_t left_out = 0;  ///< From the middle.
  bool is_only_last_lines = false;
};

/// Of a bar, it has only the last drawing.
[[nodiscard]] PageLog ReadPageLog(const std::filesystem::path& folder, const JobView& job);

}  // namespace dslaunch
