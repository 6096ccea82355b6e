#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>

#include "worker/distributed/group.h"

namespace dslaunch::worker::ddp {

/// In fp64, on the CPU.
struct Gaussian {
  at::Tensor mean;
  at::Tensor covariance;
};

/// Gathers a mean and a covariance in constant memory.
class Moments {
 public:
  Moments(std::int64_t features, c10::Device device);

  /// `rows` is N x features.
  void Add(const at::Tensor& rows);

  /// Collective, once. Over all ranks' rows, of which there must be two or more.
  [[nodiscard]] Gaussian Finish(Group& group);

 private:
  /// The sum of r r^T, with a 1 put before each row r. So it holds the count and the sum too.
  at::Tensor products_;
};

/// |m1 - m2|^2 + tr(S1 + S2 - 2 sqrt(S1 S2)). The covariances may be singular.
[[nodiscard]] double FrechetDistance(const Gaussian& one, const Gaussian& other);

/// Reads `mu` and `sigma` from a .npz file, as clean-fid and pytorch-fid write them.
[[nodiscard]] Gaussian ReadStatistics(const std::filesystem::path& path, std::int64_t features);

}  // namespace dslaunch::worker::ddp
