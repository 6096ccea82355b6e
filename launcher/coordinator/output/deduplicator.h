#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "launcher/base/types.h"
#include "launcher/coordinator/output/rank_stream.h"

namespace dslaunch {

/// Merges lines from different ranks that are alike: see likeness.h. A line waits until every rank
/// has printed it, or for kDelay, or until too much is waiting. Each rank's lines come out once
/// each, in its order.
class Deduplicator {
 public:
  static constexpr std::chrono::seconds kDelay{1};
  static constexpr std::size_t kMaxHeldBytes = std::size_t{8} << 20;

  using Output = std::function<void(const Origin&, std::string_view)>;

  Deduplicator(std::size_t rank_count, Output output);

  /// The pieces of an unfinished line are passed on at once, unmerged.
  void Add(RankStream source, std::string_view bytes, WallTime time, Clock::time_point now);

  [[nodiscard]] std::optional<Clock::time_point> Deadline() const;
  void ReleaseDue(Clock::time_point now);
  void ReleaseAll() { ReleaseDue(Clock::time_point::max()); }

 private:
  /// Keyed by the stream's number and then the line's likeness: how many copies each rank has
  /// waiting.
  using Texts = std::unordered_map<std::string, std::map<Rank, std::uint32_t>>;
  using Text = Texts::value_type;

  struct Held {
    Text* text;
    Rank rank;
    WallTime time;
    Clock::time_point deadline;
    std::string line;  ///< Empty if it is its own likeness.
  };
  struct Queue {
    std::deque<std::list<Held>::iterator> lines;
    bool is_releasing = false;  ///< Its first line is about to go, so nothing behind it may.
  };

  void Hold(RankStream source, std::string_view line, WallTime time, Clock::time_point now);
  void ReleaseFirst(Rank rank, int depth = 0);
  [[nodiscard]] std::string MergeFirst(std::span<const Rank> group) const;
  void DropFirst(Rank rank);

  std::size_t rank_count_;
  Output output_;
  Texts texts_;
  std::list<Held> held_;  ///< Oldest first.
  std::unordered_map<Rank, Queue> queues_;
  std::set<RankStream> unfinished_;
  std::size_t held_bytes_ = 0;
};

}  // namespace dslaunch
