#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dslaunch {

using TableRow = std::vector<std::string>;

/// Lines the cells up under the first row's. A cell that is missing or empty shows as "-".
[[nodiscard]] std::string FormatTable(const std::vector<TableRow>& rows);

/// "512 KiB", "20 MiB", "1.5 GiB".
[[nodiscard]] std::string FormatBytes(std::uint64_t bytes);

}  // namespace dslaunch
