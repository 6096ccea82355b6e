#include "launcher/model/placement/lists.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "launcher/base/text.h"
#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/name_pattern.h"
#include "launcher/model/placement/source.h"

namespace dslaunch {

std::vector<std::string> ExpandNodeList(std::string_view text, std::string_view origin) {
  const SourceText source = SourceText::Value(origin, text);
  std::vector<NamePattern> patterns;
  std::uint32_t total = 0;
  for (std::string_view rest = Trim(text);; rest.remove_prefix(1)) {
    const std::string_view item = TakeListItem(rest);
    total += patterns.emplace_back(source, item).Size();
    if (total > kMaxHosts) {
      source.Fail(item, fmt::format("this names more than the limit of {} hosts", kMaxHosts));
    }
    if (rest.empty()) break;
  }
  std::vector<std::string> names;
  names.reserve(total);
  for (const NamePattern& pattern : patterns) {
    std::ranges::move(pattern.Expand(), std::back_inserter(names));
  }
  return names;
}

std::vector<std::uint32_t> ExpandCounts(std::string_view text, std::string_view origin) {
  const SourceText source = SourceText::Value(origin, text);
  std::vector<std::uint32_t> counts;
  for (const std::string_view piece : Split(text, ',')) {
    const std::string_view item = Trim(piece);
    const std::size_t open = item.find("(x");
    const auto count = ParseNumber<std::uint32_t>(item.substr(0, open));
    std::optional<std::uint64_t> times = 1;
    if (open != std::string_view::npos) {
      times = item.ends_with(')')
                  ? ParseNumber<std::uint64_t>(item.substr(open + 2, item.size() - open - 3))
                  : std::nullopt;
    }
    if (!count || !times || *times == 0) {
      source.Fail(piece, fmt::format("expected a count like 4 or 4(x2), got {}", Quoted(item)));
    }
    if (*times > kMaxHosts - counts.size()) {
      source.Fail(piece, fmt::format("this counts more than the limit of {} hosts", kMaxHosts));
    }
    counts.insert(counts.end(), *times, *count);
  }
  return counts;
}

std::vector<std::uint32_t> ParseCoreList(std::string_view text, std::string_view origin) {
  const SourceText source = SourceText::Value(origin, text);
  std::vector<std::uint32_t> cores;
  for (const std::string_view piece : Split(text, ',')) {
    const std::size_t dash = piece.find('-');
    const auto first = ParseNumber<std::uint32_t>(Trim(piece.substr(0, dash)));
    const auto last = dash == std::string_view::npos
                          ? first
                          : ParseNumber<std::uint32_t>(Trim(piece.substr(dash + 1)));
    if (!first || !last) {
      source.Fail(piece,
                  fmt::format("expected a core number or a range like 3-5, got {}", Quoted(piece)));
    }
    if (*last < *first || (!cores.empty() && *first <= cores.back())) {
      source.Fail(piece, "cores must be listed in ascending order, each once");
    }
    if (*last >= kMaxCpus) {
      source.Fail(piece, fmt::format("core numbers must be below {}", kMaxCpus));
    }
    for (std::uint32_t core = *first; core <= *last; ++core) cores.push_back(core);
  }
  return cores;
}

}  // namespace dslaunch
