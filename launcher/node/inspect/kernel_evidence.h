#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/node/inspect/kernel_log.h"
#include "launcher/node/inspect/watched_rank.h"

namespace dslaunch {

struct LoggedXid {
  Xid xid;
  Clock::time_point when;
};

/// What the kernel knows about a failure on this node. Make it just before the ranks start.
class KernelEvidence {
 public:
  KernelEvidence();
  /// Looks for /proc, /sys and /dev below `root`.
  explicit KernelEvidence(const std::filesystem::path& root);
  KernelEvidence(const KernelEvidence&) = delete;
  KernelEvidence& operator=(const KernelEvidence&) = delete;
  ~KernelEvidence();

  /// For a rank that has just failed by itself: a sentence a line, with what to try, or nothing.
  [[nodiscard]] std::string About(const WatchedRank& rank, int wait_status,
                                  std::span<const std::string> last_lines = {});

  /// The latest of each code on each GPU. None if the kernel log cannot be read.
  [[nodiscard]] std::vector<LoggedXid> Xids();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace dslaunch
