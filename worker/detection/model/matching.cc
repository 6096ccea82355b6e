#include "worker/detection/model/matching.h"

#include <ATen/ATen.h>

#include "worker/detection/model/boxes.h"

namespace dslaunch::worker::detection {
namespace {

at::Tensor DrawAmong(const at::Tensor& eligible, std::int64_t limit) {
  const at::Tensor indices = eligible.nonzero().squeeze(1);
  const at::Tensor order = at::randperm(indices.size(0), indices.options());
  return indices.index_select(0, order.slice(0, 0, limit));
}

}  // namespace

Matches Matcher::Match(const at::Tensor& objects, const at::Tensor& candidates) const {
  if (objects.size(0) == 0) {
    const at::Tensor none = at::zeros({candidates.size(0)}, candidates.options().dtype(at::kBool));
    return {.objects = none.to(at::kLong), .positive = none, .negative = none.logical_not()};
  }
  const at::Tensor overlaps = BoxOverlaps(objects, candidates);
  const auto [overlap, nearest] = overlaps.max(0);
  const at::Tensor positive = overlap.ge(positive_from);
  if (keep_best) positive.logical_or_(overlaps.eq(overlaps.amax(1, /*keepdim=*/true)).any(0));
  return {.objects = nearest,
          .positive = positive,
          .negative = overlap.lt(negative_below).logical_and(positive.logical_not())};
}

Draw DrawBalanced(const Matches& matches, std::int64_t count, std::int64_t max_positives) {
  const at::Tensor positives = DrawAmong(matches.positive, max_positives);
  return {positives, DrawAmong(matches.negative, count - positives.size(0))};
}

}  // namespace dslaunch::worker::detection
