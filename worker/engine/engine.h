#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <chrono>
#include <cstdint>
#include <optional>

#include "worker/distributed/group.h"
#include "worker/engine/adamw.h"
#include "worker/engine/config.h"
#include "worker/engine/flat_parameters.h"

namespace dslaunch::worker {

/// Data-parallel training of an fp32 model, with one all-reduce a step.
class Engine {
 public:
  /// Collective. Moves the model to the group's device and gives every rank rank 0's weights. From
  /// here on the engine owns the model's gradients: do not call zero_grad or move the model.
  Engine(torch::nn::Module& model, const EngineConfig& config, Group& group);

  /// Adds the gradient of `mean_loss`, a mean over `fraction` of the step's whole batch. A step's
  /// fractions, over all calls and ranks, add up to 1, so unequal shares are weighted exactly.
  void Backward(const at::Tensor& mean_loss, double fraction);

  /// Collective. Sums the ranks' gradients, clips them, updates the weights and clears them.
  void Step();

  [[nodiscard]] const EngineConfig& Config() const { return config_; }
  [[nodiscard]] std::int64_t Steps() const { return steps_; }

  /// How long this rank worked between its last two sums of gradients, so without any wait for
  /// peers. Nothing on a GPU, whose work the host's clock does not see.
  [[nodiscard]] std::optional<double> ComputeSeconds() const { return compute_seconds_; }

 private:
  EngineConfig config_;
  Group& group_;
  FlatParameters parameters_;
  AdamW optimizer_;
  at::Tensor loss_weight_;
  std::int64_t steps_ = 0;
  std::chrono::steady_clock::time_point last_sum_end_;
  std::optional<double> compute_seconds_;
};

}  // namespace dslaunch::worker
