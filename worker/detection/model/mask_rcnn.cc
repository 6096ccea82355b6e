#include "worker/detection/model/mask_rcnn.h"

#include <ATen/ATen.h>
#include <torch/utils.h>

#include "worker/detection/model/matching.h"
#include "worker/detection/model/nms.h"

namespace dslaunch::worker::detection {
namespace {

constexpr Matcher kRegionMatcher{.negative_below = 0.5, .positive_from = 0.5};
constexpr BoxCoder kRegionCoder{.shift_weight = 10, .scale_weight = 5};
constexpr double kMinScore = 0.05;
constexpr double kDetectionNmsThreshold = 0.5;
constexpr std::int64_t kMaxDetections = 100;

/// The regions that one head trains on, gathered image by image.
struct Lesson {
  std::vector<at::Tensor> boxes, images, labels;
  std::vector<at::Tensor> targets;  ///< For the regions whose label is not 0, in their order.

  void Add(std::int64_t image, const at::Tensor& its_boxes, const at::Tensor& its_labels) {
    boxes.push_back(its_boxes);
    labels.push_back(its_labels);
    images.push_back(at::full_like(its_labels, image));
  }
};

struct Lessons {
  Lesson box, mask;
};

Lessons DrawLessons(std::span<const Sample> samples, const std::vector<at::Tensor>& proposals,
                    const ModelConfig& config) {
  Lessons lessons;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const Sample& sample = samples[i];
    const auto image = static_cast<std::int64_t>(i);
    const at::Device device = proposals[i].device();
    const at::Tensor truth = sample.boxes.to(device);
    // With the truth among the candidates, the heads have positives before the RPN is any good.
    const at::Tensor candidates = at::cat({proposals[i], truth});
    const Matches matches = kRegionMatcher.Match(truth, candidates);
    const Draw draw = DrawBalanced(matches, config.region_samples, config.region_samples / 4);

    const at::Tensor boxes = candidates.index_select(0, draw.positives);
    const at::Tensor objects = matches.objects.index_select(0, draw.positives);
    const at::Tensor labels = sample.labels.to(device).index_select(0, objects);
    lessons.box.Add(image, boxes, labels);
    lessons.box.Add(image, candidates.index_select(0, draw.negatives),
                    at::zeros_like(draw.negatives));
    lessons.box.targets.push_back(kRegionCoder.Encode(truth.index_select(0, objects), boxes));

    const at::Tensor has_mask = sample.has_mask.to(device).index_select(0, objects);
    const at::Tensor masked = has_mask.nonzero().squeeze(1).slice(0, 0, config.mask_samples);
    lessons.mask.Add(image, boxes.index({masked}), labels.index({masked}));
    lessons.mask.targets.push_back(
        sample.cut_masks(objects.index({masked}).cpu(), lessons.mask.boxes.back().cpu()));
  }
  return lessons;
}

/// The indices of the best boxes, after NMS within each label.
at::Tensor BestPerLabel(const at::Tensor& boxes, const at::Tensor& scores,
                        const at::Tensor& labels) {
  const at::Tensor present = std::get<0>(at::_unique(labels.cpu()));
  std::vector<at::Tensor> survivors{labels.new_empty({0})};
  for (std::int64_t i = 0; i < present.size(0); ++i) {
    const at::Tensor members = labels.eq(present[i].item()).nonzero().squeeze(1);
    survivors.push_back(
        members.index_select(0, Nms(boxes.index_select(0, members), scores.index_select(0, members),
                                    kDetectionNmsThreshold)));
  }
  const at::Tensor all = at::cat(survivors);
  const at::Tensor order =
      scores.index_select(0, all).argsort(/*stable=*/true, /*dim=*/0, /*descending=*/true);
  return all.index_select(0, order.slice(0, 0, kMaxDetections));
}

}  // namespace

MaskRcnn::MaskRcnn(const ModelConfig& config)
    : config_(config),
      backbone_(register_module("backbone", std::make_shared<ResNet>(config.backbone))),
      fpn_(register_module("fpn",
                           std::make_shared<Fpn>(backbone_->StageChannels(), config.channels))),
      rpn_(register_module("rpn", std::make_shared<Rpn>(config))),
      box_head_(register_module("box_head", std::make_shared<BoxHead>(config))),
      mask_head_(config.masks ? register_module("mask_head", std::make_shared<MaskHead>(config))
                              : nullptr) {}

at::Tensor MaskRcnn::Losses(std::span<const Sample> samples) {
  const Pyramid pyramid = Features(samples);
  const Rpn::Losses rpn = rpn_->Loss(pyramid, samples);
  const auto [box, mask] =
      DrawLessons(samples, rpn_->Propose(pyramid, samples, /*training=*/true), config_);

  const at::Tensor labels = at::cat(box.labels);
  const at::Tensor positives = labels.nonzero().squeeze(1);
  const BoxHead::Outputs outputs =
      box_head_->Forward(pyramid, RegionsOf(at::cat(box.boxes), at::cat(box.images)));
  const at::Tensor class_loss = at::cross_entropy_loss(outputs.logits, labels);
  const at::Tensor box_loss =
      at::smooth_l1_loss(outputs.deltas.index({positives, labels.index_select(0, positives)}),
                         at::cat(box.targets), at::Reduction::Sum) /
      labels.size(0);

  at::Tensor mask_loss = at::zeros_like(class_loss);
  if (const at::Tensor targets = at::cat(mask.targets); mask_head_ && targets.size(0) > 0) {
    const at::Tensor logits = mask_head_->Forward(
        pyramid, RegionsOf(at::cat(mask.boxes), at::cat(mask.images)), at::cat(mask.labels));
    mask_loss = at::binary_cross_entropy_with_logits(logits, targets.to(logits.options()));
  }
  return at::stack({rpn.objectness, rpn.boxes, class_loss, box_loss, mask_loss});
}

Findings MaskRcnn::Detect(const Sample& sample) {
  const torch::NoGradGuard no_grad;
  const std::span samples(&sample, 1);
  const Pyramid pyramid = Features(samples);
  const auto regions_of = [&](const at::Tensor& boxes) {
    return RegionsOf(boxes, at::zeros({boxes.size(0)}, boxes.options().dtype(at::kLong)));
  };
  const at::Tensor proposals = rpn_->Propose(pyramid, samples, /*training=*/false).front();
  const BoxHead::Outputs outputs = box_head_->Forward(pyramid, regions_of(proposals));

  const at::Tensor probabilities = outputs.logits.softmax(1);
  const at::Tensor likely = probabilities.slice(1, 1).gt(kMinScore).nonzero();
  const at::Tensor regions = likely.select(1, 0);
  at::Tensor labels = likely.select(1, 1) + 1;
  const at::Tensor scores = probabilities.index({regions, labels});
  at::Tensor boxes = ClipBoxes(kRegionCoder.Decode(outputs.deltas.index({regions, labels}),
                                                   proposals.index_select(0, regions)),
                               sample.Size());

  const at::Tensor best = BestPerLabel(boxes, scores, labels);
  boxes = boxes.index_select(0, best);
  labels = labels.index_select(0, best);
  Findings findings{
      .boxes = boxes.cpu(), .scores = scores.index_select(0, best).cpu(), .labels = labels.cpu()};
  if (mask_head_) {
    findings.masks = mask_head_->Forward(pyramid, regions_of(boxes), labels).sigmoid().cpu();
  }
  return findings;
}

Pyramid MaskRcnn::Features(std::span<const Sample> samples) {
  std::vector<at::Tensor> images;
  images.reserve(samples.size());
  for (const Sample& sample : samples) images.push_back(sample.pixels);
  return fpn_->Forward(backbone_->Forward(images));
}

// The usual canonical side of 224 goes with anchors of 8 strides, and shrinks with them.
Regions MaskRcnn::RegionsOf(const at::Tensor& boxes, const at::Tensor& images) const {
  return Regions::BySize(boxes, images, 224.0 * static_cast<double>(config_.anchor_scale) / 8);
}

}  // namespace dslaunch::worker::detection
