#pragma once

#include <torch/nn/module.h>

#include <vector>

#include "worker/engine/bucket.h"

namespace dslaunch::worker {

/// Where a model's tensors are, once an engine has taken them over.
struct Layout {
  /// Collective. Moves the model to the group's device and into its precision.
  Layout(torch::nn::Module& model, const EngineConfig& config, Group& group);

  /// In the order in which a backward pass is likely to finish them.
  std::vector<Bucket> buckets;

  NamedTensors frozen;   ///< The parameters that are not trained.
  NamedTensors buffers;  ///< They start alike, and then each rank has its own.
};

}  // namespace dslaunch::worker
