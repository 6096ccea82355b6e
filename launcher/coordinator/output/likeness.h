#pragma once

#include <string>
#include <string_view>

// For --dedup, lines are alike if they differ only in times of day, pids and ranks.

namespace dslaunch {

/// The same for lines that are alike.
[[nodiscard]] std::string Likeness(std::string_view line);

/// `one`, with * for each pid or rank in which `other` differs. It keeps its own times.
[[nodiscard]] std::string MergeAlike(std::string_view one, std::string_view other);

}  // namespace dslaunch
