#include "worker/detection/coco/evaluation.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <tuple>

namespace dslaunch::worker::coco {
namespace {

constexpr int kRecallPoints = 101;

/// A mean that is -1 of nothing.
class Mean {
 public:
  void Add(double value) {
    sum_ += value;
    ++count_;
  }
  [[nodiscard]] double Value() const { return count_ > 0 ? sum_ / count_ : -1; }

 private:
  double sum_ = 0;
  int count_ = 0;
};

bool HasBit(const Verdict::Bits& bits, std::size_t range, std::size_t threshold) {
  return ((bits[range] >> threshold) & 1) != 0;
}

/// The precision at each hit, as the score falls. The peaks of the curve are among these.
std::vector<double> PrecisionAtHits(std::span<const Verdict> ranked, std::size_t range,
                                    std::size_t threshold) {
  std::vector<double> precision;
  double false_alarms = 0;
  for (const Verdict& verdict : ranked) {
    false_alarms += HasBit(verdict.false_alarm, range, threshold) ? 1 : 0;
    if (!HasBit(verdict.hit, range, threshold)) continue;
    const auto hits = static_cast<double>(precision.size() + 1);
    precision.push_back(hits / (hits + false_alarms + std::numeric_limits<double>::epsilon()));
  }
  return precision;
}

/// The mean, over the recall points, of the best precision at that recall or beyond.
double AveragePrecision(std::vector<double> precision, double objects) {
  std::inclusive_scan(precision.rbegin(), precision.rend(), precision.rbegin(), std::ranges::max);
  double sum = 0;
  std::size_t hit = 0;
  for (int point = 0; point < kRecallPoints; ++point) {
    while (hit < precision.size() && static_cast<double>(hit + 1) / objects < point * 0.01) ++hit;
    if (hit < precision.size()) sum += precision[hit];
  }
  return sum / kRecallPoints;
}

/// Gathers the twelve statistics, a category at a time.
class Accumulator {
 public:
  using Counts = std::array<double, kAreaRanges>;

  /// `objects` are those that must be found.
  void AddCategory(std::span<const Verdict> ranked, const Counts& objects) {
    Mean category_ap;
    for (std::size_t range = 0; range < kAreaRanges; ++range) {
      if (objects[range] == 0) continue;
      for (std::size_t threshold = 0; threshold < kThresholds; ++threshold) {
        std::vector<double> precision = PrecisionAtHits(ranked, range, threshold);
        recall_[range].Add(static_cast<double>(precision.size()) / objects[range]);
        const double ap = AveragePrecision(std::move(precision), objects[range]);
        ap_[range].Add(ap);
        if (range > 0) continue;
        category_ap.Add(ap);
        ap_at_[threshold].Add(ap);
        recall_of_1_.Add(HitsAmongBest(ranked, threshold, 1) / objects[range]);
        recall_of_10_.Add(HitsAmongBest(ranked, threshold, 10) / objects[range]);
      }
    }
    ap_by_category_.push_back(category_ap.Value());
  }

  [[nodiscard]] Statistics Finish() const {
    return {{ap_[0].Value(), ap_at_[0].Value(), ap_at_[5].Value(), ap_[1].Value(), ap_[2].Value(),
             ap_[3].Value(), recall_of_1_.Value(), recall_of_10_.Value(), recall_[0].Value(),
             recall_[1].Value(), recall_[2].Value(), recall_[3].Value()},
            ap_by_category_};
  }

 private:
  static double HitsAmongBest(std::span<const Verdict> ranked, std::size_t threshold,
                              std::uint32_t per_image) {
    return static_cast<double>(std::ranges::count_if(ranked, [=](const Verdict& verdict) {
      return verdict.place < per_image && HasBit(verdict.hit, 0, threshold);
    }));
  }

  std::array<Mean, kAreaRanges> ap_;
  std::array<Mean, kThresholds> ap_at_;
  std::array<Mean, kAreaRanges> recall_;
  Mean recall_of_1_;
  Mean recall_of_10_;
  std::vector<double> ap_by_category_;
};

Statistics Accumulate(const Dataset& truth, std::span<const Verdict> verdicts, Shape shape) {
  std::vector<Accumulator::Counts> objects(truth.categories.size());
  for (const Image& image : truth.images) {
    for (const Annotation& object : image.annotations) {
      for (std::size_t range = 0; range < kAreaRanges; ++range) {
        if (MustBeFound(object, shape, range))
          ++objects[static_cast<std::size_t>(object.category)][range];
      }
    }
  }
  std::vector<std::vector<Verdict>> by_category(truth.categories.size());
  for (const Verdict& verdict : verdicts) {
    if (verdict.shape != shape) continue;
    by_category.at(static_cast<std::size_t>(verdict.category)).push_back(verdict);
  }
  Accumulator accumulator;
  for (std::size_t category = 0; category < by_category.size(); ++category) {
    std::ranges::sort(by_category[category], [&truth](const Verdict& a, const Verdict& b) {
      if (a.score != b.score) return a.score > b.score;
      return std::tie(truth.images[a.image].id, a.place) <
             std::tie(truth.images[b.image].id, b.place);
    });
    accumulator.AddCategory(by_category[category], objects[category]);
  }
  return accumulator.Finish();
}

}  // namespace

Evaluation::Evaluation(const Dataset& truth, bool with_masks)
    : truth_(truth), with_masks_(with_masks), added_(truth.images.size()) {}

void Evaluation::Add(std::size_t image, std::span<const Detection> detections) {
  if (added_.at(image)) return;
  added_[image] = true;
  MatchImage(truth_, image, detections, Shape::kBox, verdicts_);
  if (with_masks_) MatchImage(truth_, image, detections, Shape::kMask, verdicts_);
}

std::string Evaluation::Serialize() const {
  return {reinterpret_cast<const char*>(verdicts_.data()), verdicts_.size() * sizeof(Verdict)};
}

void Evaluation::Merge(std::string_view bytes) {
  const std::vector<bool> known = added_;
  for (; !bytes.empty(); bytes.remove_prefix(sizeof(Verdict))) {
    Verdict verdict;
    if (bytes.size() < sizeof verdict) throw std::invalid_argument("an evaluation was cut short");
    std::memcpy(&verdict, bytes.data(), sizeof verdict);
    if (known.at(verdict.image)) continue;
    added_[verdict.image] = true;
    verdicts_.push_back(verdict);
  }
}

Scores Evaluation::Summarize() const {
  Scores scores{Accumulate(truth_, verdicts_, Shape::kBox)};
  if (with_masks_) scores.masks = Accumulate(truth_, verdicts_, Shape::kMask);
  return scores;
}

}  // namespace dslaunch::worker::coco
