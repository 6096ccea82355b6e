#pragma once

#include <torch/nn/module.h>

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "worker/detection/model/config.h"
#include "worker/detection/model/fpn.h"
#include "worker/detection/model/heads.h"
#include "worker/detection/model/resnet.h"
#include "worker/detection/model/rpn.h"
#include "worker/detection/model/sample.h"

namespace dslaunch::worker::detection {

inline constexpr std::array kLossNames{"loss_objectness", "loss_rpn_box", "loss_class", "loss_box",
                                       "loss_mask"};

/// What the model finds in one image, best first, on the CPU.
struct Findings {
  at::Tensor boxes;  ///< In the pixels of the Sample.
  at::Tensor scores;
  at::Tensor labels;

  /// [count, kMaskSize, kMaskSize] probabilities within each box, if the model has a mask head.
  at::Tensor masks;
};

/// Mask R-CNN with a feature pyramid. Samples are given on the CPU, wherever the model is.
class MaskRcnn : public torch::nn::Module {
 public:
  explicit MaskRcnn(const ModelConfig& config);

  [[nodiscard]] const ModelConfig& Config() const { return config_; }
  [[nodiscard]] ResNet& Backbone() { return *backbone_; }

  /// The losses of kLossNames, which add up unweighted. It draws from torch's default generator.
  [[nodiscard]] at::Tensor Losses(std::span<const Sample> samples);

  /// Reads only the sample's pixels. Images go one at a time, as padding one to the size of another
  /// would change its result.
  [[nodiscard]] Findings Detect(const Sample& sample);

 private:
  [[nodiscard]] Pyramid Features(std::span<const Sample> samples);
  [[nodiscard]] Regions RegionsOf(const at::Tensor& boxes, const at::Tensor& images) const;

  ModelConfig config_;
  std::shared_ptr<ResNet> backbone_;
  std::shared_ptr<Fpn> fpn_;
  std::shared_ptr<Rpn> rpn_;
  std::shared_ptr<BoxHead> box_head_;
  std::shared_ptr<MaskHead> mask_head_;
};

}  // namespace dslaunch::worker::detection
