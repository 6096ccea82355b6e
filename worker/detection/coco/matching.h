#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "worker/detection/coco/dataset.h"
#include "worker/detection/coco/results.h"

namespace dslaunch::worker::coco {

inline constexpr std::size_t kThresholds = 10;  ///< Of IoU: 0.5, 0.55 ... 0.95.
inline constexpr std::size_t kAreaRanges = 4;   ///< All, small, medium, large.
inline constexpr std::size_t kMaxDetections = 100;

// NOLINTNEXTLINE(performance-enum-size): a smaller one would leave padding in a Verdict
enum class Shape : std::uint32_t { kBox, kMask };

/// What one detection turned out to be. It has no padding, so its bytes can be sent.
struct Verdict {
  /// For each area range, a bit for each threshold. A detection that is neither is ignored.
  using Bits = std::array<std::uint16_t, kAreaRanges>;

  double score = 0;
  std::uint32_t image = 0;
  std::int32_t category = 0;
  std::uint32_t place = 0;  ///< By score, among those of its image and category.
  Shape shape = Shape::kBox;
  Bits hit{};
  Bits false_alarm{};
};

/// Whether missing this object costs recall in that area range.
[[nodiscard]] bool MustBeFound(const Annotation& truth, Shape shape, std::size_t range);

/// Matches one image's detections to its objects, and appends a verdict for each of the best
/// kMaxDetections of a category.
void MatchImage(const Dataset& truth, std::size_t image, std::span<const Detection> detections,
                Shape shape, std::vector<Verdict>& verdicts);

}  // namespace dslaunch::worker::coco
