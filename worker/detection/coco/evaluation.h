#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/detection/coco/dataset.h"
#include "worker/detection/coco/matching.h"
#include "worker/detection/coco/results.h"

namespace dslaunch::worker::coco {

/// A figure is -1 where there was nothing to find.
struct Statistics {
  /// In pycocotools' order: AP, AP50, AP75, AP small, medium and large, then AR at 1, 10 and 100
  /// detections, AR small, medium and large.
  std::array<double, 12> summary{};
  std::vector<double> ap_by_category;

  [[nodiscard]] double Ap() const { return summary[0]; }
};

struct Scores {
  Statistics boxes;
  std::optional<Statistics> masks;
};

/// COCO's evaluation, as pycocotools' COCOeval does it with its default parameters.
///
/// Each rank adds its own images, which is most of the work, and serialises. One rank merges the
/// others' bytes and summarises. The result does not depend on how the images were shared out.
class Evaluation {
 public:
  /// `truth` must outlive this. Pass `truth.HasMasks()` unless the detections have no masks.
  Evaluation(const Dataset& truth, bool with_masks);

  /// All the detections of `truth.images[image]`. An image that is never added has none. One that
  /// is added again, here or on another rank, counts once.
  void Add(std::size_t image, std::span<const Detection> detections);

  /// 40 bytes for each box and each mask, for the ranks of one job to exchange.
  [[nodiscard]] std::string Serialize() const;
  /// Takes another rank's bytes. Merging one's own changes nothing.
  void Merge(std::string_view bytes);

  [[nodiscard]] Scores Summarize() const;

 private:
  const Dataset& truth_;
  bool with_masks_;
  std::vector<bool> added_;
  std::vector<Verdict> verdicts_;
};

/// pycocotools' twelve lines under a heading, for boxes and then masks, without a last newline.
[[nodiscard]] std::string FormatScores(const Scores& scores);

/// A JSON object in full precision:
/// {"schema": 1, "bbox": {"AP": ..., "stats": [12 numbers], "AP_by_category": [...]}, "segm": ...}
[[nodiscard]] std::string ScoresAsJson(const Scores& scores, std::span<const Category> categories);

}  // namespace dslaunch::worker::coco
