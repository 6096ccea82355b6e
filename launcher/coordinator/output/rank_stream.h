#pragma once

#include <chrono>
#include <compare>
#include <span>

#include "launcher/base/types.h"

namespace dslaunch {

using WallTime = std::chrono::system_clock::time_point;

/// One stream of one rank.
struct RankStream {
  Rank rank = 0;
  Stream stream = Stream::kStdout;

  auto operator<=>(const RankStream&) const = default;
};

/// Who printed some text, and when. There are several ranks, ascending, only under --dedup.
struct Origin {
  std::span<const Rank> ranks;
  Stream stream = Stream::kStdout;
  WallTime time;

  [[nodiscard]] RankStream First() const { return {.rank = ranks.front(), .stream = stream}; }
};

}  // namespace dslaunch
