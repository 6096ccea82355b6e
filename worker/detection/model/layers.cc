#include "worker/detection/model/layers.h"

#include <torch/nn/init.h>

namespace dslaunch::worker::detection {

void Init::Apply(const at::Tensor& weight, const at::Tensor& bias) const {
  namespace init = torch::nn::init;
  switch (kind) {
    case Kind::kFanOut:
      init::kaiming_normal_(weight, 0, torch::kFanOut, torch::kReLU);
      break;
    case Kind::kFanIn:
      init::kaiming_uniform_(weight, 0, torch::kFanIn, torch::kLinear);
      break;
    case Kind::kNormal:
      init::normal_(weight, 0, deviation);
      break;
  }
  if (bias.defined()) init::zeros_(bias);
}

torch::nn::Conv2d MakeConv(std::int64_t in, std::int64_t out, std::int64_t kernel, Init init,
                           std::int64_t stride, bool bias) {
  torch::nn::Conv2d conv(
      torch::nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(bias));
  init.Apply(conv->weight, conv->bias);
  conv->weight.set_data(conv->weight.detach().contiguous(at::MemoryFormat::ChannelsLast));
  return conv;
}

torch::nn::Linear MakeLinear(std::int64_t in, std::int64_t out, Init init) {
  torch::nn::Linear linear(in, out);
  init.Apply(linear->weight, linear->bias);
  return linear;
}

}  // namespace dslaunch::worker::detection
