#include "worker/engine/weights.h"

#include <fmt/ranges.h>

#include <set>

#include "worker/base/errors.h"

namespace dslaunch::worker {

NamedTensors StateOf(const torch::nn::Module& model) {
  NamedTensors state;
  for (const auto& item : model.named_parameters()) state[item.key()] = item.value();
  for (const auto& item : model.named_buffers()) state[item.key()] = item.value();
  return state;
}

const at::Tensor& FindWeight(const NamedTensors& weights, const std::string& name,
                             at::IntArrayRef shape, std::string_view source) {
  const auto found = weights.find(name);
  if (found == weights.end()) {
    throw Failure(fmt::format("{} has no {}: it is for another model", source, name));
  }
  if (found->second.sizes() != shape) {
    throw Failure(fmt::format("{} has {} of shape {}, not {}: it is for another model", source,
                              name, found->second.sizes().vec(), shape.vec()));
  }
  return found->second;
}

void LoadWeights(torch::nn::Module& model, const NamedTensors& weights, std::string_view source) {
  const NamedTensors state = StateOf(model);
  // Tied weights need to be there under one of their names only.
  std::set<const c10::TensorImpl*> provided;
  for (const auto& [name, tensor] : state) {
    if (weights.contains(name)) provided.insert(tensor.unsafeGetTensorImpl());
  }
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  for (const auto& [name, tensor] : state) {
    if (!weights.contains(name) && provided.contains(tensor.unsafeGetTensorImpl())) continue;
    copies.emplace_back(tensor, FindWeight(weights, name, tensor.sizes(), source));
  }
  for (const auto& [name, tensor] : weights) {
    if (state.contains(name)) continue;
    throw Failure(fmt::format("{} has {}, which this model lacks", source, name));
  }
  const at::NoGradGuard no_grad;
  for (const auto& [to, from] : copies) to.copy_(from);
}

}  // namespace dslaunch::worker
