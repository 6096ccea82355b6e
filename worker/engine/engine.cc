#include "worker/engine/engine.h"

#include <optional>

namespace dslaunch::worker {
namespace {

std::vector<at::Tensor> PlaceOnGroup(torch::nn::Module& model, Group& group) {
  const at::NoGradGuard no_grad;
  model.to(group.Device());
  std::vector<at::Tensor> trained;
  for (const at::Tensor& buffer : model.buffers()) group.Broadcast(buffer);
  for (const at::Tensor& parameter : model.parameters()) {
    if (parameter.requires_grad()) {
      trained.push_back(parameter);
    } else {
      group.Broadcast(parameter);
    }
  }
  return trained;
}

}  // namespace

Engine::Engine(torch::nn::Module& model, const EngineConfig& config, Group& group)
    : config_(config),
      group_(group),
      parameters_(PlaceOnGroup(model, group)),
      optimizer_(config.optimizer, parameters_.Values()),
      loss_weight_(at::empty({}, parameters_.Values().options())) {
  group_.Broadcast(parameters_.Values());
}

void Engine::Backward(const at::Tensor& mean_loss, double fraction) {
  // The mean over an empty share is NaN.
  if (fraction > 0) mean_loss.backward(loss_weight_.fill_(fraction));
}

void Engine::Step() {
  const at::Tensor& gradients = parameters_.Gradients();
  if (steps_ > 0 && group_.Device().is_cpu()) {
    const std::chrono::duration<double> worked = std::chrono::steady_clock::now() - last_sum_end_;
    compute_seconds_ = worked.count();
  }
  group_.Sum(gradients);
  last_sum_end_ = std::chrono::steady_clock::now();
  // The divisor stays a tensor, so that a GPU is not waited for.
  std::optional<at::Tensor> divisor;
  if (config_.gradient_clipping > 0) {
    divisor = gradients.norm().add_(1e-6).div_(config_.gradient_clipping).clamp_min_(1);
  }
  optimizer_.Update(gradients, divisor, config_.schedule.RateFor(++steps_));
  gradients.zero_();
}

}  // namespace dslaunch::worker
