// COCO defines a polygon's pixels by a walk along its edges, on a grid five times finer than the
// picture's. Each step across the middle of a column switches that column on or off from there
// down. The walk is not taken here: the few steps that cross are computed directly, with the same
// arithmetic, so the time does not depend on how far an edge reaches outside the picture.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "worker/detection/coco/mask.h"
#include "worker/detection/coco/spans.h"

namespace dslaunch::worker::coco {
namespace {

constexpr std::int64_t kFineness = 5;

struct FinePoint {
  std::int64_t x;
  std::int64_t y;
};

/// Rounds as COCO does, which is not to the nearest below zero.
std::int64_t RoundFine(double value) {
  constexpr double kFar = 1e15;
  // NOLINTNEXTLINE(bugprone-incorrect-roundings)
  return static_cast<std::int64_t>(std::fmax(-kFar, std::fmin(value + 0.5, kFar)));
}

/// The first pixel whose middle lies past that fine coordinate, from 0 to `count`.
std::int64_t FirstPixelAfter(std::int64_t fine, std::int64_t count) {
  return std::clamp<std::int64_t>((fine + 2) / kFineness, 0, count);
}

/// The coordinate along an edge's shorter axis, `step` steps from its lower end.
class Slope {
 public:
  Slope(std::int64_t from, std::int64_t to, std::int64_t steps)
      : from_(static_cast<double>(from)),
        rate_(static_cast<double>(to - from) / static_cast<double>(steps)) {}

  [[nodiscard]] std::int64_t At(std::int64_t step) const {
    return RoundFine(from_ + (rate_ * static_cast<double>(step)));
  }

  /// The last step, below `steps`, before the coordinate passes between `low` and `low` + 1.
  [[nodiscard]] std::int64_t StepBeforeCrossing(std::int64_t low, std::int64_t steps) const {
    const auto crossed = [&](std::int64_t step) { return (At(step) > low) == (rate_ > 0); };
    const double estimate = (static_cast<double>(low) + 0.5 - from_) / rate_;
    std::int64_t step = std::clamp<std::int64_t>(static_cast<std::int64_t>(estimate), 0, steps - 1);
    while (step > 0 && crossed(step)) --step;
    while (step + 1 < steps && !crossed(step + 1)) ++step;
    return step;
  }

 private:
  double from_;
  double rate_;
};

/// Appends the offsets, down the columns, at which this edge switches the mask.
void AddSwitches(FinePoint a, FinePoint b, int width, int height,
                 std::vector<std::int64_t>& switches) {
  const std::int64_t first = FirstPixelAfter(std::min(a.x, b.x), width);
  const std::int64_t last = FirstPixelAfter(std::max(a.x, b.x), width);
  if (first == last) return;
  const bool flat = std::abs(b.x - a.x) >= std::abs(b.y - a.y);
  if (flat ? a.x > b.x : a.y > b.y) std::swap(a, b);
  const std::int64_t steps = flat ? b.x - a.x : b.y - a.y;
  const Slope slope = flat ? Slope(a.y, b.y, steps) : Slope(a.x, b.x, steps);
  for (std::int64_t column = first; column < last; ++column) {
    const std::int64_t middle = (kFineness * column) + 2;
    const std::int64_t y = flat ? std::min(slope.At(middle - a.x), slope.At(middle + 1 - a.x))
                                : a.y + slope.StepBeforeCrossing(middle, steps);
    switches.push_back((column * height) + FirstPixelAfter(y, height));
  }
}

}  // namespace

Mask Rasterise(std::span<const Polygon> polygons, int width, int height) {
  std::vector<std::pair<std::int64_t, std::int64_t>> spans;
  std::vector<std::int64_t> switches;
  for (const Polygon& polygon : polygons) {
    const std::size_t corners = polygon.size() / 2;
    const auto corner = [&polygon](std::size_t i) {
      return FinePoint{RoundFine(kFineness * polygon[2 * i]),
                       RoundFine(kFineness * polygon[(2 * i) + 1])};
    };
    switches.clear();
    for (std::size_t i = 0; i < corners; ++i) {
      AddSwitches(corner(i), corner(i + 1 < corners ? i + 1 : 0), width, height, switches);
    }
    // A closed outline crosses each column an even number of times.
    std::ranges::sort(switches);
    for (std::size_t i = 0; i + 1 < switches.size(); i += 2) {
      spans.emplace_back(switches[i], switches[i + 1]);
    }
  }
  if (polygons.size() > 1) std::ranges::sort(spans);
  MaskBuilder builder(width, height);
  for (const auto& [begin, end] : spans) builder.Add(begin, end);
  return std::move(builder).Finish();
}

}  // namespace dslaunch::worker::coco
