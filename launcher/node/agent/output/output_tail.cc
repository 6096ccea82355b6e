#include "launcher/node/agent/output/output_tail.h"

#include <algorithm>
#include <iterator>

#include "launcher/base/text.h"
#include "launcher/model/diagnosis/traceback.h"
#include "launcher/model/diagnosis/watchdog_words.h"

namespace dslaunch {
namespace {

/// Of stdout and stderr. A crash prints the stack of every thread after its reason.
constexpr std::array<std::size_t, 2> kKeptBytes = {16U << 10U, 64U << 10U};

std::string AsShown(std::string_view line) {
  while (line.ends_with('\r')) line.remove_suffix(1);
  line.remove_prefix(line.rfind('\r') + 1);
  if (line.size() <= OutputTail::kLineSize) return std::string(line);
  // Both ends, since the news in a long line may be at either.
  constexpr std::string_view kGap = " [...] ";
  constexpr std::size_t kHalf = (OutputTail::kLineSize - kGap.size()) / 2;
  return std::string(line.substr(0, kHalf)).append(kGap).append(line.substr(line.size() - kHalf));
}

}  // namespace

void OutputTail::Add(Stream stream, std::string_view bytes, Clock::time_point now) {
  Kept& kept = streams_[static_cast<std::size_t>(stream)];
  const std::size_t room = kKeptBytes[static_cast<std::size_t>(stream)];
  bytes.remove_prefix(bytes.size() - std::min(bytes.size(), room));
  if (!kept.chunks.empty() && kept.chunks.back().order + 1 == next_order_ &&
      kept.chunks.back().bytes.size() < kLineSize &&
      now - kept.chunks.back().added_at < std::chrono::seconds(1)) {
    kept.chunks.back().bytes += bytes;
  } else {
    kept.chunks.push_back({.order = next_order_++, .added_at = now, .bytes = std::string(bytes)});
  }
  kept.size += bytes.size();
  while (kept.size - kept.chunks.front().bytes.size() >= room) {
    kept.size -= kept.chunks.front().bytes.size();
    kept.chunks.pop_front();
  }
}

std::deque<OutputTail::Chunk> OutputTail::LinesOf(Stream stream, std::size_t most) const {
  std::deque<Chunk> lines;
  Chunk open{};
  const auto close = [&] {
    open.bytes = AsShown(open.bytes);
    if (!Trim(open.bytes).empty()) lines.push_back(open);
    if (lines.size() > most) lines.pop_front();
    open.bytes.clear();
  };
  for (const Chunk& chunk : streams_[static_cast<std::size_t>(stream)].chunks) {
    open.order = chunk.order;
    open.added_at = chunk.added_at;
    for (const char c : chunk.bytes) {
      if (c == '\n') {
        close();
      } else {
        open.bytes += c;
      }
    }
  }
  close();
  return lines;
}

std::vector<std::string> OutputTail::LastLines() const {
  std::deque<Chunk> out = LinesOf(Stream::kStdout);
  std::deque<Chunk> err = LinesOf(Stream::kStderr);
  std::vector<std::string> errors;
  std::ranges::transform(err, std::back_inserter(errors), &Chunk::bytes);
  const auto traceback = FindTraceback(errors);
  const std::size_t claimed =
      std::max(kLines * 3 / 4, traceback ? err.size() - traceback->first_line : 0);
  while (out.size() + err.size() > claimed + (kLines / 4)) {
    (err.size() > claimed ? err : out).pop_front();
  }
  std::vector<Chunk> merged;
  std::ranges::merge(out, err, std::back_inserter(merged), {}, &Chunk::order, &Chunk::order);
  std::vector<std::string> lines;
  lines.reserve(merged.size());
  for (Chunk& line : merged) lines.push_back(std::move(line.bytes));
  return lines;
}

std::vector<std::string> OutputTail::WatchdogLines() const {
  constexpr std::size_t kMost = 8;
  std::vector<std::string> lines;
  for (Chunk& line : LinesOf(Stream::kStderr, kKeptBytes.back())) {
    if (!IsWatchdogLine(line.bytes)) continue;
    if (lines.size() == kMost) lines.erase(lines.begin());
    lines.push_back(std::move(line.bytes));
  }
  return lines;
}

std::optional<Clock::time_point> OutputTail::TracebackTime() const {
  std::optional<Clock::time_point> latest;
  for (const Stream stream : {Stream::kStdout, Stream::kStderr}) {
    const std::deque<Chunk> lines = LinesOf(stream);
    std::vector<std::string> texts;
    std::ranges::transform(lines, std::back_inserter(texts), &Chunk::bytes);
    if (const auto traceback = FindTraceback(texts)) {
      latest = std::max(latest, std::optional(lines[traceback->first_line].added_at));
    }
  }
  return latest;
}

std::vector<std::string> OutputTail::AllLines() const {
  std::vector<std::string> lines;
  for (const Stream stream : {Stream::kStdout, Stream::kStderr}) {
    for (Chunk& line : LinesOf(stream, SIZE_MAX)) lines.push_back(std::move(line.bytes));
  }
  return lines;
}

}  // namespace dslaunch
