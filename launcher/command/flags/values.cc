#include "launcher/command/flags/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/limits.h"

namespace dslaunch {
namespace {

constexpr double kDayMs = 86'400'000;

std::optional<double> MillisecondsIn(std::string_view unit) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>(
      {{"ms", 1}, {"s", 1000}, {"m", 60'000}, {"min", 60'000}, {"h", 3'600'000}, {"d", kDayMs}});
  for (const auto& [name, milliseconds] : kUnits) {
    if (name == unit) return milliseconds;
  }
  return std::nullopt;
}

/// Removes the first `length` bytes from `text`, or all of them, and returns them trimmed.
std::string_view Shift(std::string_view& text, std::size_t length) {
  const std::string_view head = text.substr(0, length);
  text.remove_prefix(head.size());
  return Trim(head);
}

/// "1:30" is not read: Slurm means 90 seconds by it, and LSF 90 minutes.
std::optional<double> ReadClockTime(std::string_view text) {
  const std::size_t dash = text.find('-');
  const bool has_days = dash != kNowhere;
  const std::vector<std::string_view> fields = Split(has_days ? text.substr(dash + 1) : text, ':');
  const auto days = ParseNumber<std::uint32_t>(has_days ? text.substr(0, dash) : "0");
  if (!days || fields.size() > 3 || (!has_days && fields.size() < 3)) return std::nullopt;
  double total = *days * kDayMs;
  double unit = kDayMs / 24;
  for (const std::string_view field : fields) {
    const auto number = ParseNumber<std::uint32_t>(field);
    if (!number) return std::nullopt;
    total += *number * unit;
    unit /= 60;
  }
  return total;
}

std::optional<double> ReadMilliseconds(std::string_view text) {
  constexpr std::string_view kNumeric = "0123456789.";
  if (const auto seconds = ParseNumber<double>(text)) return *seconds * 1000;
  if (text.empty() || text.find_first_of(":-") != kNowhere) return ReadClockTime(text);
  double total = 0;
  while (!text.empty()) {
    const auto number = ParseNumber<double>(Shift(text, text.find_first_not_of(kNumeric)));
    const auto unit = MillisecondsIn(Shift(text, text.find_first_of(kNumeric)));
    if (!number || !unit) return std::nullopt;
    total += *number * *unit;
  }
  return total;
}

bool IsHostName(std::string_view name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || c == ':' || c == '%';
  };
  return !name.empty() && name.size() <= kMaxNameBytes && !name.starts_with('-') &&
         std::ranges::all_of(name, is_allowed);
}

std::optional<Endpoint> ReadEndpoint(std::string_view text) {
  std::string_view host = text;
  std::string_view rest;
  if (const std::size_t close = text.find(']');
      text.starts_with('[') && close != std::string_view::npos) {
    host = text.substr(1, close - 1);
    rest = text.substr(close + 1);
  } else if (std::ranges::count(text, ':') == 1) {
    host = text.substr(0, text.find(':'));
    rest = text.substr(host.size());
  }
  if (!IsHostName(host)) return std::nullopt;
  if (rest.empty()) return Endpoint{.host = std::string(host)};
  const auto port = ParseNumber<std::uint16_t>(rest.substr(1));
  if (!rest.starts_with(':') || !port) return std::nullopt;
  return Endpoint{.host = std::string(host), .port = port};
}

}  // namespace

void Reject(const Setting& setting, std::string_view expected) {
  throw UsageError(
      fmt::format("{} must be {}, got {}", setting.source, expected, Quoted(setting.text)));
}

void RejectTogether(const Setting& one, const Setting& other, std::string_view advice) {
  // The source of a flag from a job file or an earlier job says so in brackets.
  const bool is_preset = one.source.ends_with(')') != other.source.ends_with(')');
  throw UsageError(fmt::format("{} and {} cannot be used together: {}{}", one.source, other.source,
                               advice, is_preset ? "; --without FLAG leaves one out" : ""));
}

std::vector<std::string> SplitList(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (const std::string_view piece : Split(text, separator)) pieces.emplace_back(Trim(piece));
  return pieces;
}

std::uint32_t ParseInteger(const Setting& setting, std::uint32_t least, std::uint32_t most) {
  const auto number = ParseNumber<std::uint32_t>(Trim(setting.text));
  if (!number || *number < least || *number > most) {
    Reject(setting, fmt::format("an integer from {} to {}", least, most));
  }
  return *number;
}

std::uint16_t ParsePort(const Setting& setting, std::uint16_t least) {
  return static_cast<std::uint16_t>(ParseInteger(setting, least, UINT16_MAX));
}

Duration ParseDuration(const Setting& setting) {
  // Far below what would overflow a clock's nanoseconds.
  constexpr double kLongestMs = 3650 * kDayMs;
  const auto milliseconds = ReadMilliseconds(LowerCase(Trim(setting.text)));
  if (!milliseconds || std::isnan(*milliseconds) || *milliseconds < 0) {
    Reject(setting, "seconds, or a time such as 90s, 10m, 1h30m or 01:30:00");
  }
  if (*milliseconds > kLongestMs) Reject(setting, "at most 3650d");
  return Duration(std::max(std::llround(*milliseconds), *milliseconds > 0 ? 1LL : 0LL));
}

Duration ParsePositiveDuration(const Setting& setting) {
  const Duration duration = ParseDuration(setting);
  if (duration == Duration::zero()) Reject(setting, "longer than zero");
  return duration;
}

std::vector<std::pair<Rank, Rank>> ParseRankRanges(const Setting& setting) {
  std::vector<std::pair<Rank, Rank>> ranges;
  for (const std::string& piece : SplitList(setting.text)) {
    const std::vector<std::string> ends = SplitList(piece, '-');
    const auto first = ParseNumber<Rank>(ends.front());
    const auto last = ParseNumber<Rank>(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last || *last >= kMaxRanks) {
      Reject(setting, fmt::format("ranks below {} or ranges of them, such as 0,4-7", kMaxRanks));
    }
    ranges.emplace_back(*first, *last);
  }
  return ranges;
}

Endpoint ParseEndpoint(const Setting& setting) {
  auto endpoint = ReadEndpoint(Trim(setting.text));
  if (!endpoint) Reject(setting, "HOST, HOST:PORT or [IPV6]:PORT");
  return *std::move(endpoint);
}

std::string ParseAddress(const Setting& setting) {
  const auto endpoint = ReadEndpoint(Trim(setting.text));
  if (!endpoint || endpoint->port) Reject(setting, "a host name or an address, without a port");
  return endpoint->host;
}

std::vector<std::string> ParseWords(const Setting& setting) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  const std::string& text = setting.text;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && std::isspace(static_cast<unsigned char>(c)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    const char next = text[i + 1];
    const bool can_escape = quote == 0 || (quote == '"' && (next == '"' || next == '\\'));
    if (c == '\\' && next != 0 && can_escape) {
      words.back() += text[++i];
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else if (quote != 0 && c == quote) {
      quote = 0;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) Reject(setting, "words with every quote closed");
  return words;
}

}  // namespace dslaunch
