#pragma once

#include <string>
#include <vector>

namespace dslaunch {

using TableRow = std::vector<std::string>;

/// Lines the cells up under the first row's. A cell that is missing or empty shows as "-".
[[nodiscard]] std::string FormatTable(const std::vector<TableRow>& rows);

}  // namespace dslaunch
