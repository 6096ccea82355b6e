#pragma once

#include <torch/nn/module.h>

#include <filesystem>

namespace dslaunch::worker {

/// Writes the model's parameters as fp32 in the safetensors format, atomically, under the names
/// that PyTorch's state_dict would give them.
void SaveParameters(const torch::nn::Module& model, const std::filesystem::path& path);

}  // namespace dslaunch::worker
