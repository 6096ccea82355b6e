#include "worker/engine/layout.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <string>

#include "worker/engine/mixture_of_experts.h"

namespace dslaunch::worker {
namespace {

/// What the layers of experts ask of the engine.
struct ExpertNeeds {
  ExpertNeeds(const torch::nn::Module& model, const Group& group) {
    for (const MixtureOfExperts::Named& named : MixtureOfExperts::FindIn(model)) {
      gates.insert(named.layer->Gate().unsafeGetTensorImpl());
      const torch::nn::Module& own = named.layer->OwnExperts();
      const bool is_spread = &named.layer->Replicas() != &group;
      TORCH_CHECK(
          !is_spread || (own.buffers().empty() &&
                         std::ranges::all_of(own.parameters(), &at::Tensor::requires_grad)),
          named.prefix,
          "experts are spread over ranks, so they cannot have buffers or frozen parameters");
      for (const at::Tensor& parameter : own.parameters()) {
        replicas[parameter.unsafeGetTensorImpl()] = &named.layer->Replicas();
      }
    }
  }

  std::set<const c10::TensorImpl*> gates;
  std::map<const c10::TensorImpl*, Group*> replicas;
};

ParameterRule RuleFor(const EngineConfig& config, const std::string& name) {
  return config.rule_for ? config.rule_for(name) : ParameterRule();
}

void MoveUntrained(const at::Tensor& tensor, at::ScalarType type, Group& replicas) {
  const at::Tensor moved = tensor.to(replicas.Device());
  const at::Tensor shared = moved.contiguous();
  replicas.Broadcast(shared);
  moved.copy_(shared);
  tensor.set_data(moved.is_floating_point() ? moved.to(type) : moved);
}

}  // namespace

Layout::Layout(torch::nn::Module& model, const EngineConfig& config, Group& group) {
  const at::NoGradGuard no_grad;
  for (const auto& buffer : model.named_buffers()) {
    buffers[buffer.key()] = buffer.value();
    MoveUntrained(buffer.value(), ComputeType(config.precision, RuleFor(config, buffer.key())),
                  group);
  }

  const ExpertNeeds experts(model, group);
  std::set<const c10::TensorImpl*> seen;
  for (const auto& item : model.named_parameters()) {
    const at::Tensor& parameter = item.value();
    const c10::TensorImpl* identity = parameter.unsafeGetTensorImpl();
    if (!seen.insert(identity).second) continue;
    ParameterRule rule = RuleFor(config, item.key());
    rule.keep_fp32 = config.precision != Precision::kFp32 &&
                     (rule.keep_fp32 || experts.gates.contains(identity));
    Group* replicas = experts.replicas.contains(identity) ? experts.replicas.at(identity) : &group;
    if (!parameter.requires_grad()) {
      frozen[item.key()] = parameter;
      MoveUntrained(parameter, ComputeType(config.precision, rule), *replicas);
      continue;
    }
    auto newest_first = buckets | std::views::reverse;
    const auto open = std::ranges::find_if(newest_first, [&](const Bucket& bucket) {
      return bucket.rule == rule && bucket.replicas == replicas;
    });
    if (open != newest_first.end() && open->size + parameter.numel() <= config.bucket_size) {
      open->Add(item.key(), parameter);
    } else {
      buckets.emplace_back(Bucket{.replicas = replicas, .rule = rule}).Add(item.key(), parameter);
    }
  }
  TORCH_CHECK(!buckets.empty(), "the model has no parameters to train");
  std::ranges::reverse(buckets);
}

}  // namespace dslaunch::worker
