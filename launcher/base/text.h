#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "launcher/base/types.h"

namespace dslaunch {

/// The whole of `text` as a number, or nothing.
template <typename Number>
[[nodiscard]] std::optional<Number> ParseNumber(std::string_view text) {
  Number value{};
  const char* begin = std::to_address(text.begin());
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(begin, end, value);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return value;
}

[[nodiscard]] std::string_view Trim(std::string_view text);

/// Removes and returns the first line, with its newline if it has one.
[[nodiscard]] inline std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size()) + 1);
  text.remove_prefix(line.size());
  return line;
}

[[nodiscard]] bool HasLowerCase(std::string_view text);

/// "1 rank", "3 ranks".
[[nodiscard]] std::string Count(std::size_t count, std::string_view noun);

/// "0-3,7" for ascending ranks.
[[nodiscard]] std::string FormatRanks(std::span<const Rank> ranks);

/// The same, cut short with ",..." past 200 bytes.
[[nodiscard]] std::string ListRanks(std::span<const Rank> ranks);

/// "rank 3", "ranks 0-3,7", or "ranks 0,2,... (900 in all)".
[[nodiscard]] std::string NameRanks(std::span<const Rank> ranks);

/// "250 ms", "4.2 s", "3 min 5 s", "2 h 10 min".
[[nodiscard]] std::string FormatDuration(Duration duration);

/// "512 KiB", "20 MiB", "1.5 GiB".
[[nodiscard]] std::string FormatBytes(std::uint64_t bytes);

/// "SIGSEGV", or "signal 40" for one without a name.
[[nodiscard]] std::string SignalName(int signal);

/// "exited with code 3" or "was killed by SIGKILL", for a status from waitpid.
[[nodiscard]] std::string DescribeWaitStatus(int status);

/// The inverse of SignalName; "segv" is also accepted.
[[nodiscard]] std::optional<int> ParseSignal(std::string_view name);

/// One word for a POSIX shell, quoted only if it needs to be.
[[nodiscard]] std::string ShellQuote(std::string_view word);

[[nodiscard]] std::string ShellJoin(std::span<const std::string> words);

}  // namespace dslaunch
