#include "worker/ddp/solvers.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <array>
#include <span>
#include <vector>

#include "worker/base/errors.h"

namespace dslaunch::worker::ddp {
namespace {

// The Butcher tableau, after its first stage. The last row also gives the fifth-order solution, so
// a step's last slope is the next one's first.
constexpr std::array<double, 6> kNodes = {1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1, 1};
constexpr std::array<std::array<double, 6>, 6> kStages = {{
    {1.0 / 5},
    {3.0 / 40, 9.0 / 40},
    {44.0 / 45, -56.0 / 15, 32.0 / 9},
    {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
    {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
    {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84},
}};
constexpr std::array<double, 7> kErrorWeights = {
    71.0 / 57600, 0, -71.0 / 16695, 71.0 / 1920, -17253.0 / 339200, 22.0 / 525, -1.0 / 40};

constexpr double kFirstStep = 0.05;
constexpr int kMaxTries = 2000;  // A trained net needs a few dozen.

at::Tensor PerImage(const at::Tensor& values) { return values.view({-1, 1, 1, 1}); }

at::Tensor WeightedSum(const std::vector<at::Tensor>& slopes, std::span<const double> weights) {
  at::Tensor sum = slopes[0] * weights[0];
  for (std::size_t i = 1; i < slopes.size(); ++i) sum.add_(slopes[i], weights[i]);
  return sum;
}

struct Attempt {
  at::Tensor x;
  at::Tensor slope;
  at::Tensor error;  ///< For each image, as a multiple of what is allowed.
};

Attempt TryStep(const Field& field, const at::Tensor& t, const at::Tensor& x,
                const at::Tensor& slope, const at::Tensor& step, double tolerance) {
  std::vector<at::Tensor> slopes = {slope};
  at::Tensor next;
  for (std::size_t i = 0; i < kStages.size(); ++i) {
    next = x + (PerImage(step) * WeightedSum(slopes, kStages[i]));
    slopes.push_back(field(t + (kNodes[i] * step), next));
  }
  const at::Tensor allowed = tolerance * (1 + at::maximum(x.abs(), next.abs()));
  const at::Tensor error = PerImage(step) * WeightedSum(slopes, kErrorWeights) / allowed;
  return {.x = next, .slope = slopes.back(), .error = error.square().mean({1, 2, 3}).sqrt()};
}

}  // namespace

at::Tensor SolveEuler(const Field& field, at::Tensor x, std::int64_t steps) {
  const double step = 1 / static_cast<double>(steps);
  for (std::int64_t i = 0; i < steps; ++i) {
    x = x.add(field(at::full({x.size(0)}, static_cast<double>(i) * step, x.options()), x), step);
  }
  return x;
}

at::Tensor SolveDopri5(const Field& field, at::Tensor x, double tolerance) {
  at::Tensor result = at::empty_like(x);
  at::Tensor places = at::arange(x.size(0), x.options().dtype(at::kLong));
  at::Tensor t = at::zeros({x.size(0)}, x.options());
  at::Tensor step = at::full_like(t, kFirstStep);
  at::Tensor slope = field(t, x);

  for (int tries = 0; tries < kMaxTries; ++tries) {
    const at::Tensor is_last = step >= 1 - t;
    step = at::minimum(step, 1 - t);
    const Attempt attempt = TryStep(field, t, x, slope, step, tolerance);
    if (!attempt.error.isfinite().all().item<bool>()) {
      throw Failure("the model's velocity is not finite: its training may have diverged");
    }
    const at::Tensor accepted = attempt.error <= 1;
    x = at::where(PerImage(accepted), attempt.x, x);
    slope = at::where(PerImage(accepted), attempt.slope, slope);
    t = at::where(accepted, t + step, t);
    step = step * (0.9 * attempt.error.pow(-0.2)).clamp(0.2, 10);

    result.index_copy_(0, places, x);
    const at::Tensor under_way = (accepted & is_last).logical_not().nonzero().squeeze(1);
    if (under_way.numel() == 0) return result;
    for (at::Tensor* state : {&places, &t, &step, &x, &slope}) {
      *state = state->index_select(0, under_way);
    }
  }
  throw Failure(fmt::format(
      "dopri5 is at t = {:.3g} after {} steps: raise --tol, or use --integration-method euler",
      t.min().item<double>(), kMaxTries));
}

}  // namespace dslaunch::worker::ddp
