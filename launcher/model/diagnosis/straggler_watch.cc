// A rank's pace is the median of a block of its reports, so a pause for a checkpoint or the
// garbage collector does not count. It is a straggler when several blocks running are well above
// the median pace of the other ranks.
#include "launcher/model/diagnosis/straggler_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

namespace dslaunch {
namespace {

constexpr std::size_t kReportsPerBlock = 5;
constexpr int kSlowBlocksToWarn = 4;
constexpr double kSlowRatio = 1.3;
/// Smaller differences are within what the operating system's scheduling causes.
constexpr double kSlowMarginSeconds = 0.002;
/// A GPU's own clock sees none of that, and its whole step may be shorter.
constexpr double kSlowMarginSecondsOnGpu = 0.0001;
/// The median of this many ranks, evenly spread, stands for a larger job's.
constexpr std::size_t kMostPeersCompared = 63;
/// Two nodes' worth. A slow rack must not bury the job's own output.
constexpr int kMostWarnings = 16;

/// The lower of two middle values.
double Median(std::span<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

struct RankPace {
  std::array<double, kReportsPerBlock> block{};
  std::size_t reports = 0;
  std::optional<std::int64_t> last_step;
  std::optional<double> pace;
  int slow_blocks = 0;
  bool was_warned_of = false;
};

std::string FormatSeconds(double seconds) {
  return seconds < 1 ? fmt::format("{:.3g} ms", seconds * 1000) : fmt::format("{:.2f} s", seconds);
}

}  // namespace

struct StragglerWatch::State {
  /// Nothing until most of the others have a pace.
  [[nodiscard]] std::optional<double> PaceOfOthers(Rank rank) const {
    const std::size_t others = ranks.size() - 1;
    const std::size_t compared = std::min(others, kMostPeersCompared);
    std::vector<double> paces;
    for (std::size_t i = 0; i < compared; ++i) {
      // Adding i keeps a stride from meeting the same local rank on every node.
      const std::size_t stride = others / compared;
      const std::size_t other = (rank + 1 + (i * others / compared) + (i % stride)) % ranks.size();
      if (ranks[other].pace) paces.push_back(*ranks[other].pace);
    }
    if (2 * paces.size() <= compared) return std::nullopt;
    return Median(paces);
  }

  std::vector<RankPace> ranks;
  int warnings = 0;
};

StragglerWatch::StragglerWatch(std::uint32_t world_size)
    : state_(std::make_unique<State>(std::vector<RankPace>(world_size))) {}

StragglerWatch::~StragglerWatch() = default;

std::optional<StragglerWatch::Warning> StragglerWatch::Add(Rank rank,
                                                           const v1::Progress& progress) {
  if (state_->warnings == kMostWarnings) return std::nullopt;
  const auto value = progress.values().find("compute_seconds");
  if (rank >= state_->ranks.size() || value == progress.values().end()) return std::nullopt;
  RankPace& own = state_->ranks[rank];
  const double seconds = value->second;
  if (!std::isfinite(seconds) || seconds <= 0 || own.last_step == progress.step()) {
    return std::nullopt;
  }
  own.last_step = progress.step();
  own.block[own.reports++ % kReportsPerBlock] = seconds;
  // The first block is warm-up.
  if (own.reports % kReportsPerBlock != 0 || own.reports == kReportsPerBlock) return std::nullopt;

  const double pace = Median(own.block);
  own.pace = pace;
  const std::optional<double> usual = state_->PaceOfOthers(rank);
  if (!usual || own.was_warned_of) return std::nullopt;
  const double margin =
      progress.values().contains("timed_on_gpu") ? kSlowMarginSecondsOnGpu : kSlowMarginSeconds;
  const bool is_slow = pace > *usual * kSlowRatio && pace > *usual + margin;
  own.slow_blocks = is_slow ? own.slow_blocks + 1 : 0;
  if (own.slow_blocks < kSlowBlocksToWarn) return std::nullopt;

  own.was_warned_of = true;
  std::string text = fmt::format(
      "is steadily slower than the rest: a step takes it {}, against {} ({:.1f} times as long)",
      FormatSeconds(pace), FormatSeconds(*usual), pace / *usual);
  if (++state_->warnings == kMostWarnings) text += "; further slow ranks are not named";
  return Warning{.rank = rank, .text = std::move(text)};
}

}  // namespace dslaunch
