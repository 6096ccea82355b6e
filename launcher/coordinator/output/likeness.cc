#include "launcher/coordinator/output/likeness.h"

#include <re2/re2.h>

#include <array>
#include <cstddef>
#include <vector>

namespace dslaunch {
namespace {

/// A part of a line that may differ between ranks.
struct Variable {
  std::size_t begin = 0;
  std::size_t size = 0;
  bool is_time = false;
};

std::vector<Variable> FindVariables(std::string_view line) {
  // The second group is the process or thread that follows the time in glog's style.
  static const RE2 pattern(
      R"(\b[IWEF]\d{4} (\d\d:\d\d:\d\d\.\d+) +(\d+|\*) )"
      // A time of day starts the line, or follows a date, a tag or a level. Others are lengths of
      // time, or addresses.
      R"(|(?:^\W*|\b\d{1,4}[-/]\d\d[T _]|\b\d\d[/.]\d{2,4} |\b[A-Z][a-z]{2} +\d\d? |\]:? ?\[?)"
      R"(|\b(?:DEBUG|INFO|WARNING|ERROR)\W+)(\d\d:\d\d:\d\d(?:[.,]\d+)?)(?:[^\d:<]|$))"
      R"(|\b(?i:(?:local_|global_|node_|world_)?rank|pid)["']?[ =:#_-]{0,2}\[?(\d+\b|\*))",
      RE2::Latin1);
  std::vector<Variable> found;
  std::array<std::string_view, 5> groups;
  const auto offset_of = [&](std::string_view part) {
    return static_cast<std::size_t>(part.data() - line.data());
  };
  for (std::size_t at = 0;
       pattern.Match(line, at, line.size(), RE2::UNANCHORED, groups.data(), groups.size());
       at = offset_of(groups[0]) + groups[0].size()) {
    for (std::size_t index = 1; index < groups.size(); ++index) {
      const std::string_view part = groups.at(index);
      if (part.empty()) continue;
      found.push_back({.begin = offset_of(part), .size = part.size(), .is_time = index % 2 == 1});
    }
  }
  return found;
}

/// `replace` is given each variable's number and text.
template <typename Replace>
std::string ReplaceVariables(std::string_view line, const Replace& replace) {
  std::string result;
  std::size_t copied = 0;
  std::size_t number = 0;
  for (const Variable& variable : FindVariables(line)) {
    result += line.substr(copied, variable.begin - copied);
    result += replace(number++, line.substr(variable.begin, variable.size));
    copied = variable.begin + variable.size;
  }
  return result.append(line.substr(copied));
}

}  // namespace

std::string Likeness(std::string_view line) {
  // No line has a newline but at its end.
  return ReplaceVariables(line, [](std::size_t, std::string_view) { return "\n"; });
}

std::string MergeAlike(std::string_view one, std::string_view other) {
  if (one == other) return std::string(one);
  const std::vector<Variable> theirs = FindVariables(other);
  return ReplaceVariables(one, [&](std::size_t number, std::string_view text) {
    const bool is_kept = number >= theirs.size() || theirs[number].is_time ||
                         text == other.substr(theirs[number].begin, theirs[number].size);
    return is_kept ? text : "*";
  });
}

}  // namespace dslaunch
