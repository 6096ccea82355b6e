#include "worker/detection/model/nms.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <vector>

#include "worker/detection/model/boxes.h"

namespace dslaunch::worker::detection {
namespace {

at::Tensor BestFirst(const at::Tensor& scores) {
  return scores.argsort(/*stable=*/true, /*dim=*/0, /*descending=*/true);
}

struct Corners {
  float x1, y1, x2, y2;

  [[nodiscard]] float Area() const { return (x2 - x1 + 1) * (y2 - y1 + 1); }

  [[nodiscard]] float Overlap(const Corners& other) const {
    const float width = std::min(x2, other.x2) - std::max(x1, other.x1) + 1;
    const float height = std::min(y2, other.y2) - std::max(y1, other.y1) + 1;
    const float both = std::max(width, 0.0F) * std::max(height, 0.0F);
    return both / (Area() + other.Area() - both);
  }
};

}  // namespace

at::Tensor Nms(const at::Tensor& boxes, const at::Tensor& scores, double threshold) {
  if (!boxes.is_cpu()) return NmsOnAnyDevice(boxes, scores, threshold);

  const at::Tensor order = BestFirst(scores);
  const auto indices = order.accessor<std::int64_t, 1>();
  const auto rows = boxes.accessor<float, 2>();
  const auto limit = static_cast<float>(threshold);
  std::vector<Corners> kept;
  std::vector<std::int64_t> kept_indices;
  for (std::int64_t i = 0; i < indices.size(0); ++i) {
    const auto row = rows[indices[i]];
    const Corners box{row[0], row[1], row[2], row[3]};
    const auto suppresses = [&](const Corners& better) { return better.Overlap(box) > limit; };
    if (std::ranges::any_of(kept, suppresses)) continue;
    kept.push_back(box);
    kept_indices.push_back(indices[i]);
  }
  return at::tensor(kept_indices, order.options());
}

at::Tensor NmsOnAnyDevice(const at::Tensor& boxes, const at::Tensor& scores, double threshold) {
  const at::Tensor order = BestFirst(scores);
  const at::Tensor sorted = boxes.index_select(0, order);
  const at::Tensor suppresses = BoxOverlaps(sorted, sorted).gt(threshold).triu(1);

  // After n rounds the best n boxes are decided for good, so the fixed point is the greedy result.
  // It takes as many rounds as the longest chain of boxes that suppress one another.
  at::Tensor kept = at::ones_like(order, at::kBool);
  while (true) {
    const at::Tensor next = suppresses.logical_and(kept.unsqueeze(1)).any(0).logical_not();
    if (next.equal(kept)) return order.masked_select(kept);
    kept = next;
  }
}

}  // namespace dslaunch::worker::detection
