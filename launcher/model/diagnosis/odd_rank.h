#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// Ranks in the same state at the same place.
struct StackGroup {
  const v1::RankStack* stack = nullptr;  ///< The lowest rank's.
  std::vector<Rank> ranks;               ///< Ascending.
};

struct Finding {
  std::optional<Rank> odd_rank;
  std::string sentence;
};

/// Who holds up the rest. `unanswered` and `finished` are ascending.
[[nodiscard]] Finding FindOddRank(const std::vector<StackGroup>& groups,
                                  const std::vector<Rank>& unanswered,
                                  const std::vector<Rank>& finished);

/// "sleeping", "stopped" and so on: it follows "is".
[[nodiscard]] std::string_view NameState(v1::RankStack::State state);

/// "train (/src/train.py:12)" or "poll (libc.so.6)".
[[nodiscard]] std::string NameFrame(const v1::StackFrame& frame);

}  // namespace dslaunch
