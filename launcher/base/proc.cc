#include "launcher/base/proc.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <filesystem>
#include <sstream>

#include "launcher/base/system_files.h"
#include "launcher/base/text.h"

namespace dslaunch {

std::vector<pid_t> ListIds(const std::string& folder) {
  std::vector<pid_t> ids;
  for (const std::filesystem::path& entry : ListFolder(folder)) {
    if (const auto id = ParseNumber<pid_t>(entry.filename().native())) ids.push_back(*id);
  }
  return ids;
}

std::vector<std::string_view> SplitLines(std::string_view text) {
  if (text.empty()) return {};
  return absl::StrSplit(text, '\n');
}

std::string_view ValueAfter(std::string_view text, std::string_view key) {
  for (const std::string_view line : SplitLines(text)) {
    if (line.starts_with(key)) return Trim(line.substr(key.size()));
  }
  return {};
}

std::optional<std::uint64_t> ParseHex(std::string_view text) {
  std::uint64_t value = 0;
  return absl::SimpleHexAtoi(text, &value) ? std::optional(value) : std::nullopt;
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
