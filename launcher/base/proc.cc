#include "launcher/base/proc.h"

#include <fmt/format.h>

#include <charconv>
#include <filesystem>
#include <ranges>
#include <sstream>

#include "launcher/base/system_files.h"
#include "launcher/base/text.h"

namespace dslaunch {

std::vector<pid_t> ListIds(const std::string& folder) {
  std::vector<pid_t> ids;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const auto id = ParseNumber<pid_t>(entry->path().filename().native())) ids.push_back(*id);
  }
  return ids;
}

std::vector<std::string_view> SplitLines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (const auto line : std::views::split(text, '\n'))
    lines.emplace_back(line.begin(), line.end());
  return lines;
}

std::string_view ValueAfter(std::string_view text, std::string_view key) {
  for (const std::string_view line : SplitLines(text)) {
    if (line.starts_with(key)) return Trim(line.substr(key.size()));
  }
  return {};
}

std::optional<std::uint64_t> ParseHex(std::string_view text) {
  std::uint64_t value = 0;
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value, 16);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return value;
}

std::string ReadProc(pid_t pid, std::string_view name) {
  return ReadSystemFile(fmt::format("/proc/{}/{}", pid, name));
}

std::string_view Mapping::FileName() const {
  return std::string_view(path).substr(path.rfind('/') + 1);
}

std::vector<Mapping> ReadMappings(pid_t pid) {
  std::vector<Mapping> mappings;
  const std::string maps = ReadProc(pid, "maps");
  for (const std::string_view line : SplitLines(maps)) {
    const std::size_t path = line.find('/');
    if (path == std::string_view::npos) continue;
    Mapping mapping{.path = std::string(line.substr(path))};
    std::istringstream fields{std::string(line)};
    char dash = 0;
    std::string permissions;
    if (fields >> std::hex >> mapping.start >> dash >> mapping.end >> permissions >>
        mapping.offset) {
      mappings.push_back(std::move(mapping));
    }
  }
  return mappings;
}

}  // namespace dslaunch
