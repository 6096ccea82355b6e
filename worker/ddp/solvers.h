#pragma once

// Both solvers carry a batch from t = 0 to 1 along dx/dt = field(t, x), with a time for each image.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

namespace dslaunch::worker::ddp {

using Field = std::function<at::Tensor(const at::Tensor& t, const at::Tensor& x)>;

[[nodiscard]] at::Tensor SolveEuler(const Field& field, at::Tensor x, std::int64_t steps);

/// Dormand-Prince 5(4). `tolerance` is absolute and relative. Each image has its own step size, so
/// its path does not depend on the rest of the batch, and it leaves the batch when it arrives.
/// Throws a Failure if the field is not finite or the steps shrink to nothing.
[[nodiscard]] at::Tensor SolveDopri5(const Field& field, at::Tensor x, double tolerance);

}  // namespace dslaunch::worker::ddp
