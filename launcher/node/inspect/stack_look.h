#pragma once

#include <atomic>
#include <filesystem>
#include <semaphore>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"
#include "launcher/node/inspect/watched_rank.h"

namespace dslaunch {

/// What all looks at one attempt's ranks share.
struct LookContext {
  /// A debugger needs a core and a gigabyte for a process that has loaded PyTorch.
  static constexpr int kMostTools = 4;

  std::filesystem::path folder;
  Environment environment;
  std::counting_semaphore<kMostTools> tool_slots{kMostTools};
  std::atomic<bool> is_cancelled = false;
};

struct Look {
  WatchedRank rank;
  v1::Survey::Kind kind = v1::Survey::STACKS;
  Clock::time_point tools_end;
};

/// Finds the rank's program, and takes its stack in the first way that works. Blocks.
[[nodiscard]] v1::RankStack LookAt(const Look& look, LookContext& context);

}  // namespace dslaunch
