#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What /proc says of a process, which may vanish at any moment. Reading may block for as long as
// the process is stuck in the kernel.
namespace dslaunch {

/// The numbered entries of a folder in /proc.
[[nodiscard]] std::vector<pid_t> ListIds(const std::string& folder);

[[nodiscard]] std::vector<std::string_view> SplitLines(std::string_view text);

/// The rest of the first line that starts with `key`, trimmed.
[[nodiscard]] std::string_view ValueAfter(std::string_view text, std::string_view key);

[[nodiscard]] std::optional<std::uint64_t> ParseHex(std::string_view text);

/// /proc/PID/NAME, trimmed. Empty if it cannot be read.
[[nodiscard]] std::string ReadProc(pid_t pid, std::string_view name);

struct Mapping {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t offset = 0;
  std::string path;

  [[nodiscard]] std::string_view FileName() const;
};

/// Only those of files.
[[nodiscard]] std::vector<Mapping> ReadMappings(pid_t pid);

}  // namespace dslaunch
