#include "worker/detection/coco/mask_target.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace dslaunch::worker::coco {
namespace {

/// One axis of the way from the picture, through the view, to the target.
struct TargetAxis {
  double scale;
  bool mirrored;
  double last;  ///< What mirroring subtracts from.
  double origin;
  double stretch;

  [[nodiscard]] double ToTarget(double value) const {
    const double scaled = value * scale;
    return ((mirrored ? last - scaled : scaled) - origin) * stretch;
  }

  /// The pixel under the middle of a cell of the target, or -1 outside the `count` that there are.
  [[nodiscard]] std::int64_t PixelUnder(int cell, int count) const {
    const double viewed = ((cell + 0.5) / stretch) + origin;
    const double pixel = std::floor((mirrored ? last - viewed : viewed) / scale);
    return pixel >= 0 && pixel < count ? static_cast<std::int64_t>(pixel) : -1;
  }
};

void SampleMask(const Mask& mask, const TargetAxis& across, const TargetAxis& down, int side,
                std::span<std::uint8_t> target) {
  std::vector<std::uint32_t> run_ends(mask.runs.size());
  std::partial_sum(mask.runs.begin(), mask.runs.end(), run_ends.begin());
  auto cell = target.begin();
  for (int row = 0; row < side; ++row) {
    const std::int64_t y = down.PixelUnder(row, mask.height);
    for (int column = 0; column < side; ++column, ++cell) {
      const std::int64_t x = across.PixelUnder(column, mask.width);
      if (x < 0 || y < 0) continue;
      const auto run = std::ranges::upper_bound(run_ends, (x * mask.height) + y) - run_ends.begin();
      *cell = static_cast<std::uint8_t>(run % 2);
    }
  }
}

}  // namespace

void FillMaskTarget(const Segmentation& outline, const View& view,
                    const std::array<float, 4>& corners, int side, std::span<std::uint8_t> target) {
  if (std::ssize(target) != std::int64_t{side} * side) {
    throw std::invalid_argument("a mask target's array does not match its side");
  }
  const auto [x1, y1, x2, y2] = corners;
  const TargetAxis across{view.scale_x, view.mirrored, view.width - 1.0, x1,
                          side / std::max<double>(x2 - x1, 1)};
  const TargetAxis down{view.scale_y, false, 0, y1, side / std::max<double>(y2 - y1, 1)};
  std::ranges::fill(target, 0);
  if (const auto* mask = std::get_if<Mask>(&outline)) {
    SampleMask(*mask, across, down, side, target);
  } else if (const auto* original = std::get_if<std::vector<Polygon>>(&outline)) {
    std::vector<Polygon> polygons = *original;
    for (Polygon& polygon : polygons) {
      for (std::size_t i = 0; i < polygon.size(); ++i) {
        polygon[i] = (i % 2 == 0 ? across : down).ToTarget(polygon[i]);
      }
    }
    std::ranges::copy(Rasterise(polygons, side, side).Pixels(), target.begin());
  }
}

}  // namespace dslaunch::worker::coco
