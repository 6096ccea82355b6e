#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

namespace dslaunch::worker::cifar10 {

/// The network of DeepSpeed's CIFAR-10 example: 62,006 parameters.
class Net : public torch::nn::Module {
 public:
  /// N x 3 x 32 x 32 images to N x 10 logits.
  torch::Tensor Forward(torch::Tensor x) {
    x = torch::max_pool2d(torch::relu(conv1_(x)), 2);
    x = torch::max_pool2d(torch::relu(conv2_(x)), 2);
    x = torch::relu(fc1_(x.flatten(1)));
    x = torch::relu(fc2_(x));
    return fc3_(x);
  }

 private:
  torch::nn::Conv2d conv1_ = register_module("conv1", torch::nn::Conv2d(3, 6, 5));
  torch::nn::Conv2d conv2_ = register_module("conv2", torch::nn::Conv2d(6, 16, 5));
  torch::nn::Linear fc1_ = register_module("fc1", torch::nn::Linear(16 * 5 * 5, 120));
  torch::nn::Linear fc2_ = register_module("fc2", torch::nn::Linear(120, 84));
  torch::nn::Linear fc3_ = register_module("fc3", torch::nn::Linear(84, 10));
};

}  // namespace dslaunch::worker::cifar10
