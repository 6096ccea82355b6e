#include "worker/ddp/frechet.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "worker/base/errors.h"
#include "worker/ddp/npz.h"

namespace dslaunch::worker::ddp {

Moments::Moments(std::int64_t features, c10::Device device)
    : products_(at::zeros({features + 1, features + 1}, at::device(device).dtype(at::kDouble))) {}

void Moments::Add(const at::Tensor& rows) {
  const at::Tensor extended = at::constant_pad_nd(rows.to(at::kDouble), {1, 0}, 1);
  products_.addmm_(extended.t(), extended);
}

Gaussian Moments::Finish(Group& group) {
  group.Sum(products_);
  const at::Tensor products = products_.cpu();
  const auto count = products[0][0].item<double>();
  const at::Tensor mean = products[0].slice(0, 1) / count;
  const at::Tensor scatter = products.slice(0, 1).slice(1, 1) - (count * at::outer(mean, mean));
  return {.mean = mean, .covariance = scatter / (count - 1)};
}

double FrechetDistance(const Gaussian& one, const Gaussian& other) {
  // With S1 = R R^T, the product S1 S2 has the eigenvalues of R^T S2 R, which is symmetric.
  const auto [values, vectors] = at::linalg_eigh(one.covariance);
  const at::Tensor root = vectors * values.clamp_min(0).sqrt();
  const at::Tensor shared =
      at::linalg_eigvalsh(root.t().mm(other.covariance).mm(root)).clamp_min(0).sqrt().sum();
  const at::Tensor distance = (one.mean - other.mean).square().sum() + one.covariance.trace() +
                              other.covariance.trace() - (2 * shared);
  return std::max(0.0, distance.item<double>());
}

Gaussian ReadStatistics(const std::filesystem::path& path, std::int64_t features) {
  const auto read = [&](const std::string& key, const std::vector<std::int64_t>& shape) {
    const NumpyArray array = ReadFromNpz(path, key);
    if (array.shape != shape) {
      throw Failure(fmt::format(
          "{} in {} has the shape {}, but the feature network needs {}: use statistics from the "
          "same network",
          key, path.string(), array.shape, shape));
    }
    at::Tensor tensor = at::tensor(array.values, at::kDouble).view(shape);
    if (!tensor.isfinite().all().item<bool>()) {
      throw Failure(fmt::format("{} in {} has values that are not finite", key, path.string()));
    }
    return tensor;
  };
  Gaussian gaussian{.mean = read("mu", {features}),
                    .covariance = read("sigma", {features, features})};
  const at::Tensor& sigma = gaussian.covariance;
  if (!at::allclose(sigma, sigma.t(), 0, 1e-4 * sigma.abs().max().item<double>())) {
    throw Failure(fmt::format("sigma in {} is not symmetric, so not a covariance", path.string()));
  }
  return gaussian;
}

}  // namespace dslaunch::worker::ddp
