#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "worker/detection/coco/mask.h"

// A span is a stretch of a mask's pixels, [begin, end), counted down the columns.

namespace dslaunch::worker::coco {

/// Walks the spans that are inside a mask, which must outlive it.
class SpanCursor {
 public:
  explicit SpanCursor(const Mask& mask) : runs_(mask.runs) {}

  /// Moves to the next span that is not empty. False at the end.
  bool Next() {
    while (runs_.size() >= 2) {
      begin = end + runs_[0];
      end = begin + runs_[1];
      runs_ = runs_.subspan(2);
      if (end > begin) return true;
    }
    return false;
  }

  std::int64_t begin = 0;
  std::int64_t end = 0;

 private:
  std::span<const std::uint32_t> runs_;
};

/// Makes the union of spans, which come in the order of their beginnings.
class MaskBuilder {
 public:
  MaskBuilder(int width, int height) : mask_{width, height, {}} {}

  void Add(std::int64_t begin, std::int64_t end) {
    if (end <= std::max(begin, covered_)) return;
    if (mask_.runs.empty() || begin > covered_) {
      mask_.runs.push_back(static_cast<std::uint32_t>(begin - covered_));
      mask_.runs.push_back(static_cast<std::uint32_t>(end - begin));
    } else {
      mask_.runs.back() += static_cast<std::uint32_t>(end - covered_);
    }
    covered_ = end;
  }

  [[nodiscard]] Mask Finish() && {
    const std::int64_t rest = (std::int64_t{mask_.width} * mask_.height) - covered_;
    if (rest > 0) mask_.runs.push_back(static_cast<std::uint32_t>(rest));
    return std::move(mask_);
  }

 private:
  Mask mask_;
  std::int64_t covered_ = 0;
};

}  // namespace dslaunch::worker::coco
