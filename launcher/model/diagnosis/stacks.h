#pragma once

#include <string>

#include "launcher/model/diagnosis/evidence.h"

namespace dslaunch {

/// An agent's limit on collecting stacks.
inline constexpr Duration kLongestCollection = std::chrono::seconds(25);

struct Diagnosis {
  Finding finding;
  /// A line with the finding, then each distinct stack once, with its ranks.
  std::string text;
};

/// Goes by the records of collectives if they show a wait, and else by the stacks.
[[nodiscard]] Diagnosis JudgeStacks(const Evidence& evidence);

}  // namespace dslaunch
