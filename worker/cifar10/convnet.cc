#include "worker/cifar10/convnet.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/pooling.h>

#include <algorithm>

#include "worker/data/batch.h"

namespace dslaunch::worker::cifar10 {
namespace {

namespace nn = torch::nn;

constexpr std::size_t kWhiteningImages = 2000;
constexpr double kWhiteningEpsilon = 1.25e-4;
constexpr double kLogitScale = 1.0 / 9;
constexpr double kLabelSmoothing = 0.2;

/// Filters that turn 2x2 patches into 12 uncorrelated values of variance 1, and their negatives.
at::Tensor WhiteningFilters(const ImageSet& set) {
  const std::size_t count = std::min(kWhiteningImages, set.Size());
  const at::Tensor images = LoadBatch(set, {InOrder(count), count}, at::kCPU).images;
  const at::Tensor patches =
      images.unfold(2, 2, 1).unfold(3, 2, 1).permute({0, 2, 3, 1, 4, 5}).reshape({-1, 12});
  const at::Tensor moments = patches.t().mm(patches) / patches.size(0);
  const auto [variances, directions] = at::linalg_eigh(moments.to(at::kDouble));
  const at::Tensor filters =
      (directions * (variances.clamp_min(0) + kWhiteningEpsilon).rsqrt()).t().flip(0);
  return at::cat({filters, -filters})
      .to(at::kFloat)
      .view({24, 3, 2, 2})
      .contiguous(at::MemoryFormat::ChannelsLast);
}

/// Its first outputs start as copies of the inputs.
nn::Conv2d PassingConvolution(std::int64_t inputs, std::int64_t outputs) {
  nn::Conv2d convolution(nn::Conv2dOptions(inputs, outputs, 3).padding(1).bias(false));
  const at::Tensor weight = convolution->weight.detach().contiguous(at::MemoryFormat::ChannelsLast);
  weight.narrow(0, 0, inputs).zero_().select(2, 1).select(2, 1).diagonal().fill_(1);
  convolution->weight.set_data(weight);
  return convolution;
}

nn::BatchNorm2d UnscaledNorm(std::int64_t channels) {
  nn::BatchNorm2d norm(nn::BatchNorm2dOptions(channels).momentum(0.4));
  norm->weight.requires_grad_(false);
  return norm;
}

}  // namespace

ConvNet::ConvNet(const std::array<std::int64_t, 3>& widths, const ImageSet& training)
    : whitening_(
          register_parameter("whitening", WhiteningFilters(training), /*requires_grad=*/false)) {
  std::int64_t channels = whitening_.size(0);
  for (int layer = 1; layer <= 6; ++layer) {
    const std::int64_t width = widths.at(static_cast<std::size_t>((layer - 1) / 2));
    body_->push_back(fmt::format("conv{}", layer), PassingConvolution(channels, width));
    if (layer % 2 == 1) body_->push_back(fmt::format("pool{}", layer), nn::MaxPool2d(2));
    body_->push_back(fmt::format("norm{}", layer), UnscaledNorm(width));
    body_->push_back(fmt::format("gelu{}", layer), nn::GELU());
    channels = width;
  }
  register_module("body", body_);
  head_ = register_module("head", nn::Linear(nn::LinearOptions(channels, 10).bias(false)));
}

at::Tensor ConvNet::Loss(const at::Tensor& images, const at::Tensor& labels) {
  return at::cross_entropy_loss(Forward(images), labels, /*weight=*/{}, at::Reduction::Mean,
                                /*ignore_index=*/-100, kLabelSmoothing);
}

at::Tensor ConvNet::Scores(const at::Tensor& images) {
  return Forward(images) + Forward(images.flip(3));
}

at::Tensor ConvNet::Forward(const at::Tensor& images) {
  const at::Tensor x =
      at::gelu(at::conv2d(images.contiguous(at::MemoryFormat::ChannelsLast), whitening_));
  return head_(at::max_pool2d(body_->forward(x), 3).flatten(1)).to(at::kFloat) * kLogitScale;
}

}  // namespace dslaunch::worker::cifar10
