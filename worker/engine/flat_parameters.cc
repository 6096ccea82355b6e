#include "worker/engine/flat_parameters.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>

#include <unordered_set>

namespace dslaunch::worker {

FlatParameters::FlatParameters(const std::vector<at::Tensor>& parameters) {
  TORCH_CHECK(!parameters.empty(), "the model has no parameters to train");
  const at::NoGradGuard no_grad;
  const at::Tensor& first = parameters.front();

  std::vector<at::Tensor> distinct;
  std::unordered_set<const c10::TensorImpl*> seen;
  std::int64_t size = 0;
  for (const at::Tensor& parameter : parameters) {
    TORCH_CHECK(parameter.dtype() == first.dtype() && parameter.device() == first.device(),
                "the model's parameters must share one type and one device");
    if (!seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
    distinct.push_back(parameter);
    size += parameter.numel();
  }
  values_ = at::zeros({size}, first.options());
  gradients_ = at::zeros({size}, first.options());

  std::int64_t offset = 0;
  for (const at::Tensor& parameter : distinct) {
    const auto slot_in = [&](const at::Tensor& buffer) {
      return buffer.narrow(0, offset, parameter.numel()).view(parameter.sizes());
    };
    parameter.set_data(slot_in(values_).copy_(parameter));
    parameter.mutable_grad() = slot_in(gradients_);
    offset += parameter.numel();
  }
}

}  // namespace dslaunch::worker
