#include "worker/detection/coco/matching.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <optional>
#include <utility>

#include "worker/base/errors.h"

namespace dslaunch::worker::coco {
namespace {

/// Computed as NumPy's linspace does, since an IoU may equal a threshold to the last bit.
constexpr std::array<double, kThresholds> kIouThresholds = [] {
  std::array<double, kThresholds> values{};
  for (std::size_t i = 0; i < kThresholds; ++i) {
    values[i] = (static_cast<double>(i) * ((0.95 - 0.5) / 9)) + 0.5;
  }
  values.back() = 0.95;
  return values;
}();

bool IsInRange(double area, std::size_t range) {
  constexpr std::array<std::pair<double, double>, kAreaRanges> kRanges{
      {{0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}}};
  return area >= kRanges[range].first && area <= kRanges[range].second;
}

/// A crowd forgives any number of detections within it. So does, among masks, an object that has
/// only a box.
bool IsRegion(const Annotation& truth, Shape shape) {
  return truth.crowd || (shape == Shape::kMask && !truth.HasMask());
}

/// A box, or a mask and its bounds.
struct Figure {
  Box bounds;
  double area = 0;
  const Mask* mask = nullptr;
};

double Iou(const Figure& detection, const Figure& truth, bool region) {
  const Box& a = detection.bounds;
  const Box& b = truth.bounds;
  const double width = std::min(a.x + a.width, b.x + b.width) - std::max(a.x, b.x);
  const double height = std::min(a.y + a.height, b.y + b.height) - std::max(a.y, b.y);
  if (width <= 0 || height <= 0) return 0;
  const double shared = detection.mask
                            ? static_cast<double>(SharedArea(*detection.mask, *truth.mask))
                            : width * height;
  return shared / (region ? detection.area : detection.area + truth.area - shared);
}

/// Matches the detections of one image and category.
class Matcher {
 public:
  Matcher(const Image& image, int category, Shape shape) : image_(image), shape_(shape) {
    for (const Annotation& truth : image.annotations) {
      if (truth.category != category) continue;
      Target& target = targets_.emplace_back(FigureOf(truth), IsRegion(truth, shape));
      for (std::size_t range = 0; range < kAreaRanges; ++range) {
        target.counts[range] = MustBeFound(truth, shape, range);
      }
    }
  }

  /// Detections come from the best score down.
  void Judge(const Detection& detection, Verdict& verdict) {
    FindCandidates(detection);
    const double area =
        detection.box ? detection.box->Area() : static_cast<double>(detection.mask->Area());
    for (std::size_t range = 0; range < kAreaRanges; ++range) {
      for (std::size_t threshold = 0; threshold < kThresholds; ++threshold) {
        const auto bit = static_cast<std::uint16_t>(1U << threshold);
        if (Target* match = BestFree(range, threshold)) {
          if (!match->region) match->taken[range] |= bit;
          if (match->counts[range]) verdict.hit[range] |= bit;
        } else if (IsInRange(area, range)) {
          verdict.false_alarm[range] |= bit;
        }
      }
    }
  }

 private:
  struct Target {
    Target(const Figure& outline, bool is_region) : figure(outline), region(is_region) {}

    Figure figure;
    bool region;
    std::array<bool, kAreaRanges> counts{};
    Verdict::Bits taken{};
  };

  struct Candidate {
    Target* target;
    double iou;
  };

  void FindCandidates(const Detection& detection) {
    candidates_.clear();
    if (targets_.empty()) return;
    const Figure figure = FigureOf(detection);
    for (Target& target : targets_) {
      const double iou = Iou(figure, target.figure, target.region);
      if (iou >= kIouThresholds[0]) candidates_.push_back({&target, iou});
    }
  }

  /// An object that counts beats any that does not. Then the higher IoU wins, and then the later.
  [[nodiscard]] Target* BestFree(std::size_t range, std::size_t threshold) const {
    Target* best = nullptr;
    std::pair<bool, double> best_merit(false, 0);
    for (const auto& [target, iou] : candidates_) {
      if (iou < kIouThresholds[threshold] || ((target->taken[range] >> threshold) & 1)) continue;
      if (const std::pair merit(target->counts[range], iou); merit >= best_merit) {
        best = target;
        best_merit = merit;
      }
    }
    return best;
  }

  Figure FigureOf(const Annotation& truth) {
    if (shape_ == Shape::kBox) return {truth.box, truth.box.Area()};
    if (const auto* mask = std::get_if<Mask>(&truth.segmentation)) return MaskFigure(*mask);
    const auto* polygons = std::get_if<std::vector<Polygon>>(&truth.segmentation);
    return polygons ? RasterFigure(*polygons) : RasterFigure(truth.box);
  }

  Figure FigureOf(const Detection& detection) {
    if (shape_ == Shape::kMask) {
      return detection.mask ? MaskFigure(*detection.mask) : RasterFigure(*detection.box);
    }
    const Box box = detection.box ? *detection.box : detection.mask->Bounds();
    return {box, box.Area()};
  }

  static Figure MaskFigure(const Mask& mask) {
    return {mask.Bounds(), static_cast<double>(mask.Area()), &mask};
  }

  Figure RasterFigure(std::span<const Polygon> polygons) {
    return MaskFigure(rasters_.emplace_back(Rasterise(polygons, image_.width, image_.height)));
  }

  Figure RasterFigure(const Box& box) {
    const double right = box.x + box.width;
    const double bottom = box.y + box.height;
    return RasterFigure(
        std::array{Polygon{box.x, box.y, box.x, bottom, right, bottom, right, box.y}});
  }

  const Image& image_;
  Shape shape_;
  std::vector<Target> targets_;
  std::vector<Candidate> candidates_;
  std::deque<Mask> rasters_;
};

}  // namespace

bool MustBeFound(const Annotation& truth, Shape shape, std::size_t range) {
  return !IsRegion(truth, shape) && IsInRange(truth.area, range);
}

void MatchImage(const Dataset& truth, std::size_t image, std::span<const Detection> detections,
                Shape shape, std::vector<Verdict>& verdicts) {
  const Image& picture = truth.images.at(image);
  if (shape == Shape::kMask && picture.width == 0 && !detections.empty()) {
    throw Failure(fmt::format(R"({}: image {} needs "width" and "height" for masks to be scored)",
                              truth.file.string(), picture.id));
  }
  std::vector<const Detection*> ranked;
  for (const Detection& detection : detections) {
    if (detection.IsFinite()) ranked.push_back(&detection);
  }
  std::ranges::stable_sort(ranked, {}, [](const Detection* detection) {
    return std::pair(detection->category, -detection->score);
  });
  for (auto next = ranked.begin(); next != ranked.end();) {
    const int category = (*next)->category;
    Matcher matcher(picture, category, shape);
    for (std::size_t place = 0; next != ranked.end() && (*next)->category == category;
         ++place, ++next) {
      if (place >= kMaxDetections) continue;
      verdicts.push_back({.score = (*next)->score,
                          .image = static_cast<std::uint32_t>(image),
                          .category = category,
                          .place = static_cast<std::uint32_t>(place),
                          .shape = shape});
      matcher.Judge(**next, verdicts.back());
    }
  }
}

}  // namespace dslaunch::worker::coco
