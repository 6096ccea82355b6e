#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// An agent's limit on collecting stacks.
inline constexpr Duration kLongestCollection = std::chrono::seconds(25);

struct StackVerdict {
  /// The one that the rest are waiting for, if the stacks show one.
  std::optional<Rank> odd_rank;
  /// A line with the verdict, then each distinct stack once, with its ranks.
  std::string text;
};

/// `unanswered` are running ranks whose node gave no answer. `finished`, which is ascending, are
/// those that have exited with code 0.
[[nodiscard]] StackVerdict JudgeStacks(const std::vector<v1::RankStack>& stacks,
                                       const std::vector<Rank>& unanswered,
                                       const std::vector<Rank>& finished = {});

}  // namespace dslaunch
