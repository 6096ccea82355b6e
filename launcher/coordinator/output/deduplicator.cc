#include "launcher/coordinator/output/deduplicator.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/likeness.h"

namespace dslaunch {
namespace {

// Roughly what the containers spend on a distinct text, and on each rank's copy of it.
constexpr std::size_t kBytesPerText = 128;
constexpr std::size_t kBytesPerCopy = 128;

// Bounds the stack. Beyond it, only lines that are already first in their queues are merged.
constexpr int kMaxDepth = 16;

}  // namespace

Deduplicator::Deduplicator(std::size_t rank_count, Output output)
    : rank_count_(rank_count), output_(std::move(output)) {}

void Deduplicator::Add(RankStream source, std::string_view bytes, WallTime time,
                       Clock::time_point now) {
  while (!bytes.empty()) {
    const std::string_view piece = TakeLine(bytes);
    const bool ends = piece.ends_with('\n');
    const bool continues = unfinished_.erase(source) > 0;
    if (ends && !continues) {
      Hold(source, piece, time, now);
      continue;
    }
    if (!ends) unfinished_.insert(source);
    while (!queues_[source.rank].lines.empty()) ReleaseFirst(source.rank);
    output_({.ranks = {&source.rank, 1}, .stream = source.stream, .time = time}, piece);
  }
}

void Deduplicator::Hold(RankStream source, std::string_view line, WallTime time,
                        Clock::time_point now) {
  std::string key = static_cast<char>(source.stream) + Likeness(line);
  std::string own(std::string_view(key).substr(1) == line ? "" : line);
  const auto [text, is_new] = texts_.try_emplace(std::move(key));
  held_bytes_ += kBytesPerCopy + own.size() + (is_new ? kBytesPerText + text->first.size() : 0);
  ++text->second[source.rank];
  held_.push_back({.text = &*text,
                   .rank = source.rank,
                   .time = time,
                   .deadline = now + kDelay,
                   .line = std::move(own)});
  Queue& queue = queues_[source.rank];
  queue.lines.push_back(std::prev(held_.end()));

  if (text->second.size() >= rank_count_ && text->second[source.rank] == 1) {
    while (!queue.lines.empty()) ReleaseFirst(source.rank);
  }
  while (held_bytes_ > kMaxHeldBytes) ReleaseFirst(held_.front().rank);
}

void Deduplicator::ReleaseFirst(Rank rank, int depth) {
  const Held& front = *queues_.at(rank).lines.front();
  const Held first{.text = front.text, .time = front.time};
  const auto& copies = first.text->second;
  std::vector<Rank> group;
  std::vector<Rank> behind;  // These have other lines to print before this one.
  const auto join_if_first = [&](Rank other) {
    Queue& queue = queues_.at(other);
    if (queue.lines.front()->text != first.text) return false;
    queue.is_releasing = true;
    group.push_back(other);
    return true;
  };
  for (const auto& [other, count] : copies) {
    if (!queues_.at(other).is_releasing && !join_if_first(other)) behind.push_back(other);
  }
  if (depth < kMaxDepth) {
    for (const Rank other : behind) {
      while (copies.contains(other) && !join_if_first(other)) ReleaseFirst(other, depth + 1);
    }
  }

  std::ranges::sort(group);
  const std::string_view key = first.text->first;
  output_({.ranks = group, .stream = static_cast<Stream>(key.front()), .time = first.time},
          MergeFirst(group));
  for (const Rank member : group) DropFirst(member);
}

std::string Deduplicator::MergeFirst(std::span<const Rank> group) const {
  const auto line_of = [this](Rank rank) {
    const Held& held = *queues_.at(rank).lines.front();
    return held.line.empty() ? std::string_view(held.text->first).substr(1) : held.line;
  };
  std::string merged(line_of(group.front()));
  for (const Rank other : group.subspan(1)) merged = MergeAlike(merged, line_of(other));
  return merged;
}

void Deduplicator::DropFirst(Rank rank) {
  Queue& queue = queues_.at(rank);
  auto& [key, copies] = *queue.lines.front()->text;
  held_bytes_ -= kBytesPerCopy + queue.lines.front()->line.size();
  held_.erase(queue.lines.front());
  queue.lines.pop_front();
  queue.is_releasing = false;
  if (--copies.at(rank) == 0) copies.erase(rank);
  if (copies.empty()) {
    held_bytes_ -= kBytesPerText + key.size();
    texts_.erase(texts_.find(key));
  }
}

std::optional<Clock::time_point> Deduplicator::Deadline() const {
  if (held_.empty()) return std::nullopt;
  return held_.front().deadline;
}

void Deduplicator::ReleaseDue(Clock::time_point now) {
  while (!held_.empty() && held_.front().deadline <= now) ReleaseFirst(held_.front().rank);
}

}  // namespace dslaunch
