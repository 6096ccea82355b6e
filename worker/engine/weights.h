#pragma once

#include <torch/nn/module.h>

#include <string>
#include <string_view>

#include "worker/engine/safetensors.h"

namespace dslaunch::worker {

/// The model's own parameters and buffers, under the names of PyTorch's `state_dict`. For a model
/// that an Engine is training, use Engine::Weights.
[[nodiscard]] NamedTensors StateOf(const torch::nn::Module& model);

/// Throws a Failure that names `source` unless it has a tensor of this name and shape.
[[nodiscard]] const at::Tensor& FindWeight(const NamedTensors& weights, const std::string& name,
                                           at::IntArrayRef shape, std::string_view source);

/// Fills every parameter and buffer of a model that no Engine is training. Throws a Failure that
/// names `source`, and changes nothing, if a tensor is missing, left over or of another shape.
void LoadWeights(torch::nn::Module& model, const NamedTensors& weights, std::string_view source);

}  // namespace dslaunch::worker
