#include "launcher/model/placement/filters.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <ranges>
#include <set>
#include <unordered_map>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/source.h"

namespace dslaunch {
namespace {

/// The slots named for each host, by its position. No slots means the whole host.
using Selection = std::map<std::size_t, std::set<std::uint32_t>>;

struct Spec {
  std::string_view name;
  std::optional<std::string_view> slots;
};

Spec SplitSpec(std::string_view text) {
  if (const std::size_t close = text.find(']'); text.starts_with('[') && close != kNowhere) {
    const std::string_view address = text.substr(1, close - 1);
    if (close + 1 == text.size()) return {.name = address};
    if (text[close + 1] == ':') return {.name = address, .slots = text.substr(close + 2)};
  }
  const std::size_t colon = text.find(':');
  if (colon == kNowhere) return {.name = text};
  return {.name = text.substr(0, colon), .slots = text.substr(colon + 1)};
}

std::string ListNames(const std::vector<Host>& hosts) {
  constexpr std::size_t kShown = 8;
  std::string names = fmt::to_string(
      fmt::join(hosts | std::views::take(kShown) | std::views::transform(&Host::name), ", "));
  if (hosts.size() > kShown) names += fmt::format(" and {} more", hosts.size() - kShown);
  return names;
}

class FilterParser {
 public:
  FilterParser(const std::vector<Host>& hosts, std::string_view flag, std::string_view filter)
      : hosts_(hosts), source_(SourceText::Value(flag, filter)), filter_(filter) {
    for (std::size_t i = 0; i < hosts.size(); ++i) {
      positions_[LowerCase(hosts[i].name)].push_back(i);
      if (!hosts[i].user.empty()) users_.insert(hosts[i].user);
    }
  }

  Selection Parse(bool slots_must_exist) const {
    Selection selection;
    const std::vector<std::string_view> pieces = Split(filter_, '@');
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      std::string_view user;
      if (i + 1 < pieces.size() && users_.contains(pieces[i]) && !IsHost(pieces[i])) {
        user = pieces[i++];
      }
      if (Trim(pieces[i]).empty()) source_.Fail(pieces[i], "expected HOST or HOST:SLOT,SLOT");
      const std::string_view text = Trim(pieces[i]);
      // A bare IPv6 address has colons of its own.
      const Spec spec = IsHost(text) ? Spec{.name = text} : SplitSpec(text);
      for (const std::size_t position : Find(user, spec.name)) {
        std::set<std::uint32_t>& slots = selection[position];
        if (spec.slots) slots.merge(ParseSlots(*spec.slots, hosts_[position], slots_must_exist));
      }
    }
    return selection;
  }

 private:
  bool IsHost(std::string_view name) const { return positions_.contains(LowerCase(name)); }

  std::vector<std::size_t> Find(std::string_view user, std::string_view name) const {
    std::vector<std::size_t> found;
    if (IsHost(name)) found = positions_.at(LowerCase(name));
    std::erase_if(found, [&](std::size_t i) { return !user.empty() && hosts_[i].user != user; });
    if (found.empty()) {
      source_.Fail(name, fmt::format("{} is not among the job's hosts ({}){}", Quoted(name),
                                     ListNames(hosts_),
                                     name.find(',') == kNowhere ? "" : "; join hosts with @"));
    }
    return found;
  }

  std::set<std::uint32_t> ParseSlots(std::string_view list, const Host& host,
                                     bool must_exist) const {
    std::set<std::uint32_t> slots;
    for (const std::string_view text : Split(list, ',')) {
      const auto slot = ParseNumber<std::uint32_t>(Trim(text));
      if (!slot || *slot >= kMaxRanks) {
        source_.Fail(text, fmt::format("expected slot numbers like 0,2,3, got {}", Quoted(text)));
      }
      if (must_exist && host.slots && *slot >= *host.slots) {
        source_.Fail(text, fmt::format("{} has {}, numbered from 0, so there is no slot {}",
                                       host.name, Count(*host.slots, "slot"), *slot));
      }
      slots.insert(*slot);
    }
    return slots;
  }

  const std::vector<Host>& hosts_;
  SourceText source_;
  std::string_view filter_;
  std::unordered_map<std::string, std::vector<std::size_t>> positions_;
  std::set<std::string_view> users_;
};

}  // namespace

std::vector<Host> IncludeHosts(std::vector<Host> hosts, std::string_view filter) {
  // People write slots=2 and include slots 4 and 5 to choose GPUs, so those need not exist.
  const Selection selection =
      FilterParser(hosts, "--include", filter).Parse(/*slots_must_exist=*/false);
  std::vector<Host> kept;
  for (const auto& [position, slots] : selection) {
    kept.push_back(std::move(hosts[position]));
    kept.back().included_slots.assign(slots.begin(), slots.end());
  }
  return kept;
}

std::vector<Host> ExcludeHosts(std::vector<Host> hosts, std::string_view filter) {
  const Selection selection =
      FilterParser(hosts, "--exclude", filter).Parse(/*slots_must_exist=*/true);
  std::vector<Host> kept;
  for (std::size_t position = 0; position < hosts.size(); ++position) {
    Host& host = hosts[position];
    if (const auto named = selection.find(position); named != selection.end()) {
      const std::set<std::uint32_t>& slots = named->second;
      if (slots.empty() || host.slots == slots.size()) continue;
      host.excluded_slots.assign(slots.begin(), slots.end());
    }
    kept.push_back(std::move(host));
  }
  if (kept.empty()) {
    throw UsageError(fmt::format("--exclude {} leaves nothing to run on", Quoted(filter)));
  }
  return kept;
}

}  // namespace dslaunch
