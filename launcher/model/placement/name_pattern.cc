#include "launcher/model/placement/name_pattern.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "launcher/base/text.h"
#include "launcher/model/placement/limits.h"

namespace dslaunch {
namespace {

void CheckCharacters(const SourceText& source, std::string_view text) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < ' ' || byte > '~') {
      source.Fail(text.substr(i),
                  fmt::format("a host name cannot contain byte 0x{:02X}, which is not printable "
                              "ASCII; type the name again",
                              byte));
    }
    if (std::isalnum(byte) == 0 && std::string_view("._-+").find(text[i]) == kNowhere) {
      source.Fail(text.substr(i), fmt::format("a host name cannot contain '{}'", text[i]));
    }
  }
}

}  // namespace

std::string_view TakeListItem(std::string_view& list) {
  bool in_brackets = false;
  std::size_t end = 0;
  for (; end < list.size() && (in_brackets || list[end] != ','); ++end) {
    if (list[end] == '[' || list[end] == ']') in_brackets = list[end] == '[';
  }
  const std::string_view item = list.substr(0, end);
  list.remove_prefix(end);
  return item;
}

NamePattern::NamePattern(const SourceText& source, std::string_view text) {
  if (text.empty()) source.Fail(text, "expected a host name");
  // ssh would take it for an option.
  if (text.starts_with('-')) source.Fail(text, "a host name cannot start with '-'");

  std::size_t longest = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view prefix = rest.substr(0, rest.find('['));
    CheckCharacters(source, prefix);
    parts_.push_back({.prefix = prefix});
    longest += prefix.size();
    rest.remove_prefix(prefix.size());
    if (!rest.empty()) {
      const std::size_t close = rest.find(']');
      if (close == kNowhere) source.Fail(rest, "this '[' is never closed");
      longest += AddRanges(source, rest.substr(1, close - 1));
      rest.remove_prefix(close + 1);
    }
    if (longest > kMaxNameBytes) {
      source.Fail(text, fmt::format("a host name can have at most {} characters", kMaxNameBytes));
    }
  }
}

NamePattern::Range NamePattern::ParseRange(const SourceText& source, std::string_view text) {
  const std::size_t dash = text.find('-');
  const std::string_view first_text = text.substr(0, dash);
  const auto first = ParseNumber<std::uint64_t>(first_text);
  const auto last = dash == kNowhere ? first : ParseNumber<std::uint64_t>(text.substr(dash + 1));
  if (!first || !last) {
    source.Fail(text, fmt::format("expected a number or a range like 01-04, got {}", Quoted(text)));
  }
  if (*last < *first) source.Fail(text, fmt::format("the range {} runs backwards", Quoted(text)));
  return {.first = *first, .last = *last, .width = first_text.size()};
}

std::size_t NamePattern::AddRanges(const SourceText& source, std::string_view list) {
  std::uint64_t numbers = 0;
  std::size_t digits = 0;
  for (const std::string_view text : Split(list, ',')) {
    const Range range = ParseRange(source, text);
    numbers += std::min<std::uint64_t>(range.last - range.first, kMaxHosts) + 1;
    if (numbers * size_ > kMaxHosts) {
      source.Fail(text, fmt::format("this names more than the limit of {} hosts", kMaxHosts));
    }
    digits = std::max({digits, range.width, fmt::formatted_size("{}", range.last)});
    parts_.back().ranges.push_back(range);
  }
  size_ *= static_cast<std::uint32_t>(numbers);
  return digits;
}

std::vector<std::string> NamePattern::Expand() const {
  std::vector<std::string> names(1);
  for (const Part& part : parts_) {
    for (std::string& name : names) name += part.prefix;
    if (part.ranges.empty()) continue;
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const Range& range : part.ranges) {
        for (std::uint64_t step = 0; step <= range.last - range.first; ++step) {
          longer.push_back(fmt::format("{}{:0{}}", name, range.first + step, range.width));
        }
      }
    }
    names = std::move(longer);
  }
  return names;
}

}  // namespace dslaunch
