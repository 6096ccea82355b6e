#pragma once

#include <filesystem>

#include "worker/detection/model/config.h"
#include "worker/engine/safetensors.h"

namespace dslaunch::worker::detection {

/// An ImageNet ResNet, ready for LoadWeights into a ResNet of `config`.
struct BackboneWeights {
  BackboneConfig config;
  NamedTensors tensors;
};

/// Reads timm's or torchvision's ResNet, or the converted R-50.pkl. The file decides the depth and
/// the variant. Throws a Failure if it holds anything else.
[[nodiscard]] BackboneWeights ReadBackboneWeights(const std::filesystem::path& path);

}  // namespace dslaunch::worker::detection
