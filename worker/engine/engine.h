#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "worker/base/stopwatch.h"
#include "worker/distributed/group.h"
#include "worker/engine/config.h"
#include "worker/engine/gradient_reducer.h"
#include "worker/engine/layout.h"
#include "worker/engine/loss_scale.h"
#include "worker/engine/optimizer.h"
#include "worker/engine/safetensors.h"
#include "worker/engine/weight_gatherer.h"

namespace dslaunch::worker {

/// Data-parallel training of any LibTorch model: reduction, ZeRO, precision and the optimiser.
///
/// All ranks must make the calls marked "collective", in the same order. Under ZeRO stage 3, and
/// with experts, running the model is collective too.
class Engine {
 public:
  /// What a run has done, besides changing tensors.
  struct Progress {
    std::int64_t steps = 0;
    std::int64_t skipped = 0;  ///< Steps whose fp16 gradients overflowed.
    LossScale loss_scale;
  };

  /// Collective. Moves the model to the group's device and gives every rank rank 0's weights. From
  /// here on the engine owns the model's weights and gradients: do not change them or move the
  /// model. Load weights first.
  Engine(torch::nn::Module& model, EngineConfig config, Group& group);

  /// Collective. Adds the gradient of `mean_loss`, a mean over `fraction` of the step's whole
  /// batch. A step's fractions, over all calls and ranks, add up to 1, so unequal shares are
  /// weighted exactly. To accumulate gradients, pass `last` as false in all of a step's calls but
  /// one.
  void Backward(const at::Tensor& mean_loss, double fraction, bool last = true);

  /// Collective. Clips the gradients, updates the weights and clears the gradients. Under fp16 all
  /// ranks skip a step that overflowed. A loss that is not finite fails the job.
  void Step();

  [[nodiscard]] const EngineConfig& Config() const { return config_; }
  [[nodiscard]] Group& Ranks() const { return group_; }

  /// The type that the model's inputs must have.
  [[nodiscard]] at::ScalarType InputType() const { return ComputeType(config_.precision); }

  [[nodiscard]] std::int64_t Steps() const { return progress_.steps; }
  [[nodiscard]] std::int64_t Updates() const { return progress_.steps - progress_.skipped; }
  [[nodiscard]] const Progress& SoFar() const { return progress_; }

  /// Of the last step's whole batch, and the same on every rank. The norm is before clipping.
  [[nodiscard]] double Loss() const { return loss_; }
  [[nodiscard]] double GradientNorm() const { return gradient_norm_; }
  [[nodiscard]] double Rate() const { return rate_; }

  /// How long this rank worked on the last step, without waiting for gradients or weights. Nothing
  /// on a GPU, whose work the host's clock does not see.
  [[nodiscard]] std::optional<double> ComputeSeconds() const { return compute_seconds_; }

  /// Collective. Copies of the whole model's parameters and rank 0's buffers, in fp32 on the CPU,
  /// under the names of PyTorch's `state_dict`.
  [[nodiscard]] NamedTensors Weights() { return Collect(Bucket::kWeights); }

  /// Collective. The same, with the moving average of EngineConfig::average_decay.
  [[nodiscard]] NamedTensors AveragedWeights() { return Collect(Bucket::kAverage); }

  /// Collective. Gives every rank rank 0's buffers, so that all evaluate one model.
  void ShareBuffers();

  /// For checkpoints: what there is to save or to overwrite, and how to go on after overwriting.
  [[nodiscard]] const Layout& Tensors() const { return layout_; }
  void ContinueFrom(const Progress& progress);

 private:
  [[nodiscard]] double GradientScale() const;
  void AddUpStep();
  void Update();
  void RefreshWeights();
  [[noreturn]] void FailOnLoss();
  [[noreturn]] void FailOnGradient() const;
  [[nodiscard]] NamedTensors Collect(const std::string& kind);

  torch::nn::Module& model_;
  EngineConfig config_;
  Group& group_;
  Layout layout_;
  Optimizer optimizer_;
  std::optional<WeightGatherer> gatherer_;
  std::optional<GradientReducer> reducer_;

  Progress progress_;
  at::Tensor own_loss_;  ///< This rank's part of the step's loss.
  double loss_ = 0;
  double gradient_norm_ = 0;
  double rate_ = 0;
  std::optional<Stopwatch> since_last_step_;
  std::optional<double> compute_seconds_;
};

/// Gives each rank's default generators a stream of their own. Call it once the model is made, so
/// that the ranks do not all draw the same noise.
void SeedEachRank(const Group& group, std::uint32_t seed);

/// Tells dslaunch of the engine's last step, with the time by which it finds stragglers.
void ReportStep(Job& job, const Engine& engine, std::vector<Metric> metrics);

/// Warns if a batch of that many items, over all ranks, is too small to go round.
void NoticeIdleRanks(const Job& job, std::int64_t batch_size);

}  // namespace dslaunch::worker
