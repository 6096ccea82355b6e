#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/container/any.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/distributed/group.h"
#include "worker/engine/expert_routing.h"
#include "worker/engine/safetensors.h"

namespace dslaunch::worker {

struct ExpertsConfig {
  std::int64_t experts = 1;
  std::int64_t parallel_size = 1;  ///< Neighbouring ranks that share one set of experts.
  GateConfig gate;
};

/// A layer that sends each token to the experts that its gate chooses, on whichever rank they are.
///
/// Experts are named by their number in the whole layer, so weights move between parallel sizes.
class MixtureOfExperts : public torch::nn::Module {
 public:
  struct Output {
    at::Tensor values;        ///< Zeros for a token that found no place.
    at::Tensor balance_loss;  ///< Add a little of it to the loss.
  };

  /// Collective. Every expert starts as a copy of `expert`, which maps rows of `width` to the same.
  /// Throws UsageError if the numbers do not divide.
  MixtureOfExperts(std::int64_t width, const torch::nn::AnyModule& expert,
                   const ExpertsConfig& config, Group& group);

  /// Collective. The last dimension of `input` is the width.
  Output Forward(const at::Tensor& input);

  // For the engine.

  struct Named {
    std::string prefix;
    const MixtureOfExperts* layer;
  };
  [[nodiscard]] static std::vector<Named> FindIn(const torch::nn::Module& model);

  [[nodiscard]] const at::Tensor& Gate() const { return gate_; }
  [[nodiscard]] const torch::nn::Module& OwnExperts() const { return *holder_; }

  /// The ranks that hold the same experts as this one.
  [[nodiscard]] Group& Replicas() const { return *replicas_; }

  /// Collective. Completes `weights`, which has this rank's experts behind `prefix`.
  void AddOtherRanksExperts(const std::string& prefix, NamedTensors& weights) const;

 private:
  /// `counts` says how many of the rows each rank sent for each of our experts.
  at::Tensor RunOwnExperts(const at::Tensor& rows, const at::Tensor& counts);

  ExpertsConfig config_;
  std::int64_t own_count_ = 0;
  Group* partners_ = nullptr;  ///< The ranks that together hold every expert once.
  Group* replicas_ = nullptr;
  at::Tensor gate_;
  std::shared_ptr<torch::nn::Module> holder_;
  std::vector<torch::nn::AnyModule> experts_;
};

}  // namespace dslaunch::worker
