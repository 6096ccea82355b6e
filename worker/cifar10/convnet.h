#pragma once

#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>

#include <array>
#include <cstdint>

#include "worker/cifar10/classifier.h"
#include "worker/data/image_set.h"

namespace dslaunch::worker::cifar10 {

/// A network of the kind that holds CIFAR-10's speed records (David Page's, tysam-code's hlb,
/// Keller Jordan's airbench): a fixed whitening layer, then three groups of two convolutions.
class ConvNet final : public Classifier {
 public:
  /// The whitening comes from the first of the `training` images.
  ConvNet(const std::array<std::int64_t, 3>& widths, const ImageSet& training);

  at::Tensor Loss(const at::Tensor& images, const at::Tensor& labels) override;

  /// Adds the logits of each image and of its mirror image.
  at::Tensor Scores(const at::Tensor& images) override;

 private:
  at::Tensor Forward(const at::Tensor& images);

  at::Tensor whitening_;
  torch::nn::Sequential body_;
  torch::nn::Linear head_ = nullptr;
};

}  // namespace dslaunch::worker::cifar10
