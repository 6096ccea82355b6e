#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/types.h"

namespace dslaunch {

/// Remembers the end of a rank's two streams, for the summary of its failure.
class OutputTail {
 public:
  static constexpr std::size_t kLines = 20;
  static constexpr std::size_t kTracebackLines = 150;
  static constexpr std::size_t kLineSize = 1000;

  void Add(Stream stream, std::string_view bytes, Clock::time_point now = Clock::now());

  /// Oldest first, without blank ones, each as a terminal would leave it and cut to kLineSize. A
  /// busy stdout cannot push the error out: stderr has first claim on three quarters of them, and
  /// a final traceback is kept whole.
  [[nodiscard]] std::vector<std::string> LastLines() const;

  /// The last few that NCCL's watchdog has printed, from further back.
  [[nodiscard]] std::vector<std::string> WatchdogLines() const;

  /// When the latest traceback that ends either stream was printed, to within a second.
  [[nodiscard]] std::optional<Clock::time_point> TracebackTime() const;

  /// All that are kept, stdout's first.
  [[nodiscard]] std::vector<std::string> AllLines() const;

 private:
  struct Chunk {
    std::uint64_t order;
    Clock::time_point added_at;
    std::string bytes;
  };
  struct Kept {
    std::deque<Chunk> chunks;
    std::size_t size = 0;
  };

  /// The stream's last lines, each with the order and time of the chunk that ended it.
  [[nodiscard]] std::deque<Chunk> LinesOf(Stream stream, std::size_t most = kTracebackLines) const;

  std::array<Kept, 2> streams_;
  std::uint64_t next_order_ = 0;
};

}  // namespace dslaunch
