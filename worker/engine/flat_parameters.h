#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace dslaunch::worker {

/// Moves parameters into one buffer and their gradients into another, leaving views in their place.
/// A whole model is then reduced, clipped or updated in one call, and nothing is copied to do it.
class FlatParameters {
 public:
  /// The parameters must share a device and a type. One that is listed twice is stored once.
  explicit FlatParameters(const std::vector<at::Tensor>& parameters);

  [[nodiscard]] const at::Tensor& Values() const { return values_; }

  /// The backward pass adds to these in place.
  [[nodiscard]] const at::Tensor& Gradients() const { return gradients_; }

 private:
  at::Tensor values_;
  at::Tensor gradients_;
};

}  // namespace dslaunch::worker
