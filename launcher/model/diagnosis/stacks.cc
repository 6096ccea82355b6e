#include "launcher/model/diagnosis/stacks.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "launcher/base/text.h"
#include "launcher/model/diagnosis/collectives.h"
#include "launcher/model/diagnosis/odd_rank.h"
#include "launcher/model/diagnosis/places.h"

namespace dslaunch {
namespace {

constexpr std::size_t kMostGroupsShown = 16;
constexpr int kInnerFramesShown = 24;
constexpr int kOuterFramesShown = 8;

/// Leaves out folders, which may differ between nodes.
std::string KeyOf(const v1::RankStack& stack) {
  std::string key = fmt::format("{}\n{}", static_cast<int>(stack.state()), stack.problem());
  for (const v1::StackFrame& frame : stack.frames()) {
    const std::string_view file = frame.file();
    fmt::format_to(std::back_inserter(key), "\n{} {} {}", frame.function(),
                   file.substr(file.rfind('/') + 1), frame.line());
  }
  return key;
}

std::vector<StackGroup> Group(const std::vector<v1::RankStack>& stacks) {
  std::vector<const v1::RankStack*> by_rank;
  by_rank.reserve(stacks.size());
  for (const v1::RankStack& stack : stacks) by_rank.push_back(&stack);
  std::ranges::sort(by_rank, {}, &v1::RankStack::rank);

  std::vector<StackGroup> groups;
  std::unordered_map<std::string, std::size_t> positions;
  for (const v1::RankStack* stack : by_rank) {
    const auto [position, is_new] = positions.try_emplace(KeyOf(*stack), groups.size());
    if (is_new) groups.push_back({.stack = stack});
    groups[position->second].ranks.push_back(stack->rank());
  }
  return groups;
}

std::string Describe(const StackGroup& group) {
  const v1::RankStack& stack = *group.stack;
  std::string text = NameRanks(group.ranks);
  if (group.ranks.size() == 1 && !stack.program().empty()) {
    text += fmt::format(" ({}, pid {})", stack.program(), stack.pid());
  }
  text += fmt::format(": {}", NameState(stack.state()));
  if (!stack.source().empty()) text += fmt::format(" [{}]", stack.source());
  if (!stack.problem().empty()) text += "\n  no stack: " + stack.problem();

  const int hidden = stack.frames_size() - kInnerFramesShown - kOuterFramesShown;
  for (int i = 0; i < stack.frames_size(); ++i) {
    if (i == kInnerFramesShown && hidden > 1) {
      text += fmt::format("\n  ... {} more frames", hidden);
      i += hidden;
    }
    text += "\n  at " + NameFrame(stack.frames(i));
  }
  return text;
}

}  // namespace

Diagnosis JudgeStacks(const Evidence& evidence) {
  const std::vector<Rank>& silent = evidence.unanswered;
  const std::vector<Rank>& finished = evidence.finished;
  std::vector<StackGroup> groups = Group(evidence.stacks);
  const std::optional<Finding> recorded = FindByRecords(evidence);
  const Finding finding = recorded ? *recorded : FindOddRank(groups, evidence);

  // The rare ones are the interesting ones, but the commonest is always shown too.
  std::ranges::stable_sort(groups, {}, [&](const StackGroup& group) {
    return std::tuple(group.ranks.front() != finding.OddRank(), group.ranks.size());
  });
  Diagnosis diagnosis{.finding = finding, .text = finding.sentence};
  std::vector<Rank> left_out;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (i + 1 < kMostGroupsShown || i + 1 == groups.size()) {
      diagnosis.text += '\n' + Describe(groups[i]);
    } else {
      left_out.insert(left_out.end(), groups[i].ranks.begin(), groups[i].ranks.end());
    }
  }
  if (!left_out.empty()) {
    std::ranges::sort(left_out);
    diagnosis.text += fmt::format("\n{}: {}, not shown", NameRanks(left_out),
                                  Count(groups.size() - kMostGroupsShown, "other stack"));
  }
  if (!silent.empty()) diagnosis.text += fmt::format("\n{}: no answer", NameRanks(silent));
  if (!finished.empty()) {
    diagnosis.text += fmt::format("\n{}: exited with code 0", NameRanks(finished));
  }
  return diagnosis;
}

}  // namespace dslaunch
