#include "worker/detection/model/backbone_weights.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <string>
#include <string_view>

#include "worker/base/errors.h"

namespace dslaunch::worker::detection {
namespace {

constexpr double kBatchNormEpsilon = 1e-5;

[[noreturn]] void ThrowNotAResNet(const std::filesystem::path& path, std::string_view reason) {
  throw Failure(fmt::format(
      "{} is not a ResNet that can be used: {}. Give the safetensors of timm's or torchvision's "
      "ResNet, or of a converted R-50.pkl.",
      path.string(), reason));
}

BackboneConfig ShapeOfResNet(const SafetensorsFile& file, const std::filesystem::path& path) {
  BackboneConfig config{.variant = BackboneConfig::Variant::kTorchvision};
  if (const auto variant = file.metadata.find("variant"); variant != file.metadata.end()) {
    if (variant->second != "caffe2") {
      ThrowNotAResNet(path, fmt::format(R"(its variant is "{}")", variant->second));
    }
    config.variant = BackboneConfig::Variant::kCaffe2;
  }
  const auto stem = file.tensors.find("conv1.weight");
  if (stem == file.tensors.end() || stem->second.dim() != 4 || stem->second.size(0) == 0) {
    ThrowNotAResNet(path, "it has no filters named conv1.weight");
  }
  config.width = stem->second.size(0);
  config.bottleneck = file.tensors.contains("layer1.0.conv3.weight");
  for (int stage = 1; std::int64_t& depth : config.depths) {
    const auto name = [&] { return fmt::format("layer{}.{}.conv1.weight", stage, depth); };
    for (depth = 0; file.tensors.contains(name());) ++depth;
    if (depth == 0) ThrowNotAResNet(path, "it has no " + name());
    ++stage;
  }
  // Without statistics, nothing tells a folded batch norm from a GroupNorm, or RGB from BGR.
  if (config.variant != BackboneConfig::Variant::kCaffe2 &&
      !file.tensors.contains("bn1.running_var")) {
    ThrowNotAResNet(path, "it has no bn1.running_var");
  }
  return config;
}

}  // namespace

BackboneWeights ReadBackboneWeights(const std::filesystem::path& path) {
  const SafetensorsFile file = LoadSafetensors(path);
  BackboneWeights weights{.config = ShapeOfResNet(file, path)};
  for (const auto& [name, tensor] : file.tensors) {
    if (name.starts_with("fc.") || name.ends_with(".num_batches_tracked")) continue;
    weights.tensors[name] = tensor.to(at::kFloat);
  }

  constexpr std::string_view kVariance = "running_var";
  for (const auto& entry : file.tensors) {
    const std::string& name = entry.first;
    if (!name.ends_with(kVariance)) continue;
    const std::string norm = name.substr(0, name.size() - kVariance.size());
    const auto take = [&](std::string_view field) {
      const std::string key = norm + std::string(field);
      const auto node = weights.tensors.extract(key);
      if (!node || node.mapped().sizes() != entry.second.sizes()) {
        ThrowNotAResNet(path, fmt::format("it has no {} to go with {}", key, name));
      }
      return node.mapped();
    };
    const at::Tensor scale = take("weight") / (take(kVariance) + kBatchNormEpsilon).sqrt();
    const at::Tensor shift = take("bias") - take("running_mean") * scale;
    weights.tensors[norm + "weight"] = scale;
    weights.tensors[norm + "bias"] = shift;
  }
  return weights;
}

}  // namespace dslaunch::worker::detection
