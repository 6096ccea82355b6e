#include "launcher/base/process_stat.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "launcher/base/proc.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

/// Says whose children are who.
class Genealogy {
 public:
  Genealogy() {
    if (KernelListsChildren()) return;
    for (const pid_t pid : ListIds("/proc")) {
      if (const auto process = ReadStat(pid)) scanned_[process->parent].push_back(pid);
    }
  }

  std::vector<pid_t> ChildrenOf(pid_t parent) {
    if (!KernelListsChildren()) return scanned_[parent];
    std::vector<pid_t> children;
    for (const pid_t thread : ListIds(fmt::format("/proc/{}/task", parent))) {
      std::istringstream listed(ReadProc(parent, fmt::format("task/{}/children", thread)));
      for (pid_t child = 0; listed >> child;) children.push_back(child);
    }
    return children;
  }

 private:
  static bool KernelListsChildren() {
    static const bool lists = ::access("/proc/thread-self/children", R_OK) == 0;
    return lists;
  }

  std::unordered_map<pid_t, std::vector<pid_t>> scanned_;
};

}  // namespace

std::optional<ProcessStat> ParseStat(std::string_view text) {
  // "pid (name) state parent ...", where the name may hold anything.
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(')');
  if (close == std::string_view::npos || open > close) return std::nullopt;
  const std::vector<std::string_view> words =
      absl::StrSplit(Trim(text.substr(close + 1)), ' ', absl::SkipEmpty());
  if (words.empty()) return std::nullopt;
  const auto field = [&](std::size_t number) -> std::uint64_t {
    const std::size_t index = number - 3;  // As proc(5) numbers them.
    return index < words.size() ? ParseNumber<std::uint64_t>(words[index]).value_or(0) : 0;
  };
  return ProcessStat{.pid = ParseNumber<pid_t>(Trim(text.substr(0, open))).value_or(0),
                     .name = std::string(text.substr(open + 1, close - open - 1)),
                     .state = words.front().front(),
                     .parent = static_cast<pid_t>(field(4)),
                     .group = static_cast<pid_t>(field(5)),
                     .session = static_cast<pid_t>(field(6)),
                     .ticks = field(14) + field(15) + field(16) + field(17),
                     .threads = field(20),
                     .pages = field(24),
                     .blocked = field(32),
                     .ignored = field(33),
                     .caught = field(34)};
}

std::optional<ProcessStat> ReadStat(pid_t pid) { return ParseStat(ReadProc(pid, "stat")); }

std::vector<pid_t> ListChildren(pid_t parent) { return Genealogy().ChildrenOf(parent); }

std::vector<pid_t> ListDescendants(pid_t ancestor, const std::set<pid_t>& spared) {
  Genealogy genealogy;
  std::vector<pid_t> found;
  std::unordered_set<pid_t> seen(spared.begin(), spared.end());
  const auto add_children = [&](pid_t parent) {
    for (const pid_t child : genealogy.ChildrenOf(parent)) {
      if (seen.insert(child).second) found.push_back(child);
    }
  };
  // Twice, because a death during the first walk moves orphans up to where it has already been.
  for (std::size_t walk = 0, next = 0; walk < 2; ++walk) {
    add_children(ancestor);
    while (next < found.size()) add_children(found[next++]);
  }
  return found;
}

std::vector<pid_t> LiveChildren(pid_t parent) {
  std::vector<pid_t> children = ListChildren(parent);
  std::erase_if(children, [](pid_t child) {
    const auto process = ReadStat(child);
    return !process || process->state == 'Z' || process->state == 'X';
  });
  return children;
}

std::vector<ProcessStat> ReadLiveDescendants(pid_t ancestor, const std::set<pid_t>& spared) {
  std::vector<ProcessStat> live;
  for (const pid_t pid : ListDescendants(ancestor, spared)) {
    if (auto process = ReadStat(pid); process && process->IsLive()) {
      live.push_back(std::move(*process));
    }
  }
  return live;
}

std::string ReadProcLink(pid_t pid, std::string_view name) {
  std::error_code gone;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/{}", pid, name), gone);
}

}  // namespace dslaunch
