#include "launcher/model/progress/line_sampler.h"

#include <algorithm>

namespace dslaunch {
namespace {

constexpr double kShareSeconds = 0.25;
constexpr std::size_t kJobShare = std::size_t{1} << 20U;
constexpr std::size_t kLeastShare = 1024;
constexpr std::size_t kMostShare = std::size_t{64} << 10U;

std::size_t FindLineEnd(std::string_view bytes) {
  const auto* end = std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; });
  return static_cast<std::size_t>(end - bytes.begin());
}

}  // namespace

LineSampler::LineSampler(std::size_t rank_count, std::function<void(const Line&)> on_line)
    : share_(std::clamp(kJobShare / std::max<std::size_t>(rank_count, 1), kLeastShare, kMostShare)),
      on_line_(std::move(on_line)) {}

void LineSampler::Add(Rank rank, Stream stream, std::string_view bytes, Moment moment) {
  const Key key(rank, stream);
  Source& source = sources_[key];
  if (moment.job >= source.share_ends_at) {
    source.share_ends_at = moment.job + kShareSeconds;
    source.share_left = share_;
    if (behind_.erase(key) > 0) CutLatest(key, source);
  }
  if (bytes.size() <= source.share_left && source.latest.empty()) {
    source.share_left -= bytes.size();
    Cut(key, source, bytes, moment);
    return;
  }
  const std::size_t kept = std::min(share_, kLongestLine);
  if (source.latest.empty()) behind_.insert(key);
  source.latest += bytes.substr(bytes.size() - std::min(bytes.size(), kept));
  source.latest_at = moment;
  if (bytes.size() > kept || source.latest.size() > 2 * kept) {
    source.latest.erase(0, source.latest.size() - kept);
    source.has_gap = true;
  }
}

void LineSampler::CatchUp() {
  for (const Key& key : std::exchange(behind_, {})) CutLatest(key, sources_[key]);
}

void LineSampler::CutLatest(Key key, Source& source) {
  const std::string latest = std::exchange(source.latest, {});
  std::string_view bytes = latest;
  if (std::exchange(source.has_gap, false)) {
    source.unfinished.clear();
    bytes.remove_prefix(FindLineEnd(bytes));
  }
  Cut(key, source, bytes, source.latest_at);
}

void LineSampler::Cut(Key key, Source& source, std::string_view bytes, Moment moment) {
  while (!bytes.empty()) {
    const std::size_t length = FindLineEnd(bytes);
    const std::string_view end = bytes.substr(length, bytes.substr(length, 2) == "\r\n" ? 2 : 1);
    std::string& text = source.unfinished;
    text += bytes.substr(0, std::min(length, kLongestLine - text.size()));
    const bool is_ended = end.ends_with('\n');
    if (length > 0 || (is_ended && !text.empty())) {
      on_line_({.rank = key.first,
                .stream = key.second,
                .text = text,
                .is_ended = is_ended,
                .moment = moment});
    }
    if (!end.empty()) text.clear();
    bytes.remove_prefix(length + end.size());
  }
}

}  // namespace dslaunch
