#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>

#include "launcher/base/fd.h"

namespace dslaunch {

/// Far above the environments of a node's ranks.
inline constexpr std::size_t kMaxKeeperFrameSize = 1U << 30U;

/// The keeper is the parent of a node's ranks: it spawns, signals and reaps them. It kills them
/// all when the agent closes its socket or dies, or when the lease runs out, whatever state the
/// agent is in. It has one thread and a session of its own, and only SIGKILL can end it early.
struct KeeperProcess {
  pid_t pid = 0;
  UniqueFd socket;  ///< Carries the messages of keeper.proto.
  /// Private to our user, for the ranks' socket and error files. The keeper removes it.
  std::filesystem::path runtime_folder;
};

/// The caller must have one thread. It becomes a subreaper, and so the keeper's own keeper.
[[nodiscard]] KeeperProcess ForkKeeper();

}  // namespace dslaunch
