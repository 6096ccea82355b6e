#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/model/placement/source.h"

// What flags hold. Each Parse function throws a UsageError that names the setting's source.

namespace dslaunch {

/// A value, and where the user gave it.
struct Setting {
  std::string source;  ///< A flag as it was typed, or a variable's name.
  std::string text;

  [[nodiscard]] bool IsFromEnvironment() const { return !source.starts_with('-'); }
};

/// Throws `SOURCE must be EXPECTED, got "TEXT"`.
[[noreturn]] void Reject(const Setting& setting, std::string_view expected);

/// Throws `A and B cannot be used together: ADVICE`.
[[noreturn]] void RejectTogether(const Setting& one, const Setting& other, std::string_view advice);

/// The trimmed pieces, empty ones included.
[[nodiscard]] std::vector<std::string> SplitList(std::string_view text, char separator = ',');

[[nodiscard]] std::uint32_t ParseInteger(const Setting& setting, std::uint32_t least,
                                         std::uint32_t most);

[[nodiscard]] std::uint16_t ParsePort(const Setting& setting, std::uint16_t least = 1);

/// Seconds ("90", "0.5"), numbers with the units ms, s, m, h and d ("10m", "1h30m"), or Slurm's
/// HH:MM:SS and DAYS-HH[:MM[:SS]].
[[nodiscard]] Duration ParseDuration(const Setting& setting);

[[nodiscard]] Duration ParsePositiveDuration(const Setting& setting);

/// "0,4-7", as inclusive ranges in the order given.
[[nodiscard]] std::vector<std::pair<Rank, Rank>> ParseRankRanges(const Setting& setting);

struct Endpoint {
  std::string host;  ///< IPv6 without brackets.
  std::optional<std::uint16_t> port;
};

/// HOST, HOST:PORT, [IPV6]:PORT or a bare IPv6 address.
[[nodiscard]] Endpoint ParseEndpoint(const Setting& setting);

/// The same, without a port.
[[nodiscard]] std::string ParseAddress(const Setting& setting);

/// Splits at spaces, honouring a shell's quotes and backslashes. Nothing is expanded.
[[nodiscard]] std::vector<std::string> ParseWords(const Setting& setting);

/// The value paired with the setting's text, in any letter case.
template <typename Value>
[[nodiscard]] Value ParseChoice(const Setting& setting,
                                std::initializer_list<std::pair<std::string_view, Value>> choices) {
  const std::string text = LowerCase(setting.text);
  std::string names;
  for (const auto& [name, value] : choices) {
    if (name == text) return value;
    names.append(names.empty() ? "one of " : ", ").append(name);
  }
  Reject(setting, names);
}

}  // namespace dslaunch
