#include "worker/detection/model/rpn.h"

#include <ATen/ATen.h>
#include <torch/utils.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "worker/detection/model/layers.h"
#include "worker/detection/model/matching.h"
#include "worker/detection/model/nms.h"

namespace dslaunch::worker::detection {
namespace {

constexpr std::array kAspectRatios{0.5, 1.0, 2.0};
constexpr std::int64_t kAnchorsPerCell = std::ssize(kAspectRatios);
constexpr Matcher kAnchorMatcher{.negative_below = 0.3, .positive_from = 0.7, .keep_best = true};
constexpr BoxCoder kAnchorCoder;
constexpr double kProposalNmsThreshold = 0.7;

/// The anchors of the cell (0, 0). Their sides are rounded before scaling, as in Detectron.
at::Tensor FirstAnchors(double stride, double scale) {
  const double centre = (stride - 1) / 2;
  std::vector<double> corners;
  for (const double ratio : kAspectRatios) {
    const double width = std::nearbyint(stride / std::sqrt(ratio));
    const double x = ((width * scale) - 1) / 2;
    const double y = ((std::nearbyint(width * ratio) * scale) - 1) / 2;
    corners.insert(corners.end(), {centre - x, centre - y, centre + x, centre + y});
  }
  return at::tensor(corners, at::kFloat).view({kAnchorsPerCell, 4});
}

/// The best `count` of the scores, or all if there are fewer: their values and their indices.
std::tuple<at::Tensor, at::Tensor> BestOf(const at::Tensor& scores, std::int64_t count) {
  return scores.topk(std::min(count, scores.size(0)));
}

}  // namespace

Rpn::Rpn(const ModelConfig& config)
    : config_(config),
      conv_(register_module("conv",
                            MakeConv(config.channels, config.channels, 3, Init::Normal(0.01)))),
      objectness_(register_module(
          "objectness", MakeConv(config.channels, kAnchorsPerCell, 1, Init::Normal(0.01)))),
      deltas_(register_module(
          "deltas", MakeConv(config.channels, 4 * kAnchorsPerCell, 1, Init::Normal(0.01)))) {}

std::vector<at::Tensor> Rpn::Propose(const Pyramid& pyramid, std::span<const Sample> samples,
                                     bool training) {
  const torch::NoGradGuard no_grad;
  const std::vector<at::Tensor> anchors = Anchors(pyramid);
  std::vector<Outputs> outputs;
  outputs.reserve(anchors.size());
  for (const at::Tensor& map : pyramid.Maps()) outputs.push_back(EvaluateAll(map));

  const std::int64_t per_level = training ? config_.train_proposals : config_.test_proposals;
  std::vector<at::Tensor> proposals;
  std::vector<at::Tensor> scores;
  for (std::int64_t image = 0; const Sample& sample : samples) {
    std::vector<at::Tensor> kept_boxes;
    std::vector<at::Tensor> kept_logits;
    for (std::size_t level = 0; level < outputs.size(); ++level) {
      const auto [logits, best] = BestOf(outputs[level].logits[image], per_level);
      const at::Tensor boxes =
          ClipBoxes(kAnchorCoder.Decode(outputs[level].deltas[image].index_select(0, best),
                                        anchors[level].index_select(0, best)),
                    sample.Size());
      const at::Tensor kept = Nms(boxes, logits, kProposalNmsThreshold);
      kept_boxes.push_back(boxes.index_select(0, kept));
      kept_logits.push_back(logits.index_select(0, kept));
    }
    proposals.push_back(at::cat(kept_boxes));
    scores.push_back(at::cat(kept_logits));
    ++image;
  }

  if (!training) {
    for (std::size_t i = 0; i < samples.size(); ++i) {
      proposals[i] = proposals[i].index_select(0, std::get<1>(BestOf(scores[i], per_level)));
    }
    return proposals;
  }
  // In training, the images of a batch compete.
  const at::Tensor all = at::cat(scores);
  const at::Tensor best = std::get<1>(BestOf(all, ModelConfig::Candidates(std::ssize(samples))));
  const at::Tensor chosen = at::zeros_like(all, at::kBool).index_fill_(0, best, true);
  for (std::int64_t first = 0; at::Tensor& boxes : proposals) {
    const std::int64_t count = boxes.size(0);
    boxes = boxes.index({chosen.narrow(0, first, count)});
    first += count;
  }
  return proposals;
}

Rpn::Losses Rpn::Loss(const Pyramid& pyramid, std::span<const Sample> samples) {
  const at::Tensor anchors = at::cat(Anchors(pyramid));
  std::vector<at::Tensor> drawn;
  std::vector<at::Tensor> images;
  std::vector<at::Tensor> is_object;
  std::vector<at::Tensor> targets;
  for (std::int64_t image = 0; const Sample& sample : samples) {
    const at::Tensor objects = sample.boxes.to(anchors.device());
    const Matches matches = kAnchorMatcher.Match(objects, anchors);
    if (!config_.border_anchors) {
      const at::Tensor inside = anchors.narrow(1, 0, 2).amin(1).ge(0) &
                                anchors.select(1, 2).lt(sample.Size().width) &
                                anchors.select(1, 3).lt(sample.Size().height);
      matches.positive.logical_and_(inside);
      matches.negative.logical_and_(inside);
    }
    const Draw draw = DrawBalanced(matches, config_.anchor_samples, config_.anchor_samples / 2);
    drawn.push_back(at::cat({draw.positives, draw.negatives}));
    images.push_back(at::full_like(drawn.back(), image++));
    is_object.push_back(matches.positive.index_select(0, drawn.back()));
    targets.push_back(kAnchorCoder.Encode(
        objects.index_select(0, matches.objects.index_select(0, draw.positives)),
        anchors.index_select(0, draw.positives)));
  }

  const Outputs outputs = EvaluateAt(pyramid, at::cat(images), at::cat(drawn));
  const at::Tensor positive = at::cat(is_object);
  // An image can be smaller than every anchor.
  const std::int64_t count = std::max<std::int64_t>(positive.size(0), 1);
  const at::Tensor objectness = at::binary_cross_entropy_with_logits(
      outputs.logits, positive.to(at::kFloat), {}, {}, at::Reduction::Sum);
  const at::Tensor boxes = at::smooth_l1_loss(outputs.deltas.index({positive}), at::cat(targets),
                                              at::Reduction::Sum, /*beta=*/1.0 / 9);
  return {.objectness = objectness / count, .boxes = boxes / count};
}

std::vector<at::Tensor> Rpn::Anchors(const Pyramid& pyramid) const {
  std::vector<at::Tensor> anchors;
  for (const at::Tensor& map : pyramid.Maps()) {
    const auto stride = static_cast<double>(Pyramid::Stride(anchors.size()));
    const auto grid = at::meshgrid(
        {at::arange(map.size(2), map.options()), at::arange(map.size(3), map.options())}, "ij");
    const at::Tensor shifts = at::stack({grid[1], grid[0], grid[1], grid[0]}, 2) * stride;
    const at::Tensor first = FirstAnchors(stride, static_cast<double>(config_.anchor_scale));
    anchors.push_back((shifts.unsqueeze(2) + first.to(map.device())).view({-1, 4}));
  }
  return anchors;
}

Rpn::Outputs Rpn::EvaluateAll(const at::Tensor& map) {
  const at::Tensor hidden = conv_(map).relu_();
  return {.logits = objectness_(hidden).permute({0, 2, 3, 1}).flatten(1),
          .deltas = deltas_(hidden).permute({0, 2, 3, 1}).reshape({map.size(0), -1, 4})};
}

// The loss reads about one anchor in a thousand. Convolving just their 3x3 patches gives the same
// gradients as a backward pass over the whole pyramid would.
Rpn::Outputs Rpn::EvaluateAt(const Pyramid& pyramid, const at::Tensor& images,
                             const at::Tensor& anchors) {
  std::vector<std::int64_t> level_starts{0};
  for (const at::Tensor& map : pyramid.Maps()) {
    level_starts.push_back(level_starts.back() + (map.size(2) * map.size(3)));
  }
  const at::Tensor starts = at::tensor(level_starts, anchors.options());
  const at::Tensor cells = anchors.div(kAnchorsPerCell, "floor");
  const at::Tensor levels = at::bucketize(cells, starts, /*out_int32=*/false, /*right=*/true) - 1;
  const Pyramid::Places places = pyramid.Locate(images, levels);

  const auto each = [](const at::Tensor& values) { return values.unsqueeze(1).unsqueeze(2); };
  const at::Tensor cell = each(cells - starts.index_select(0, levels));
  const at::Tensor width = each(places.width);
  const at::Tensor around = at::arange(-1, 2, anchors.options());
  const at::Tensor y = cell.div(width, "floor") + around.unsqueeze(1);
  const at::Tensor x = cell.remainder(width) + around;
  const at::Tensor inside = y.ge(0) & y.lt(each(places.height)) & x.ge(0) & x.lt(width);
  const at::Tensor rows = (each(places.first_cell) + y * width + x) * inside;
  const at::Tensor patches = at::embedding(pyramid.Cells(), rows) * inside.unsqueeze(3);

  const auto apply = [](const torch::nn::Conv2d& layer, const at::Tensor& input) {
    return at::linear(input, layer->weight.permute({0, 2, 3, 1}).flatten(1), layer->bias);
  };
  const at::Tensor hidden = apply(conv_, patches.flatten(1)).relu();
  const at::Tensor row = at::arange(anchors.size(0), anchors.options());
  const at::Tensor shape = anchors.remainder(kAnchorsPerCell);
  return {.logits = apply(objectness_, hidden).index({row, shape}),
          .deltas = apply(deltas_, hidden).unflatten(1, {kAnchorsPerCell, 4}).index({row, shape})};
}

}  // namespace dslaunch::worker::detection
