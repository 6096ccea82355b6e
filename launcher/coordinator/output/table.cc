#include "launcher/coordinator/output/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/base/text.h"

namespace dslaunch {

std::string FormatTable(const std::vector<TableRow>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const TableRow& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      line += fmt::format("{:<{}}  ", i < row.size() && !row[i].empty() ? row[i] : "-", widths[i]);
    }
    table.append(Trim(line)).append("\n");
  }
  return table;
}

}  // namespace dslaunch
