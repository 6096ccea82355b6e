#include "worker/engine/adamw.h"

#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <utility>

namespace dslaunch::worker {

AdamW::AdamW(const AdamWConfig& config, at::Tensor weights)
    : config_(config),
      weights_(std::move(weights)),
      mean_(at::zeros_like(weights_)),
      mean_square_(at::zeros_like(weights_)),
      steps_(at::zeros({}, weights_.options().dtype(at::kFloat))) {}

void AdamW::Update(const at::Tensor& gradients, const std::optional<at::Tensor>& divisor,
                   double rate) {
  steps_.add_(1);
  at::_fused_adamw_(weights_, gradients, mean_, mean_square_, /*max_exp_avg_sqs=*/{}, steps_, rate,
                    config_.beta1, config_.beta2, config_.weight_decay, config_.epsilon,
                    /*amsgrad=*/false, /*maximize=*/false, /*grad_scale=*/divisor);
}

}  // namespace dslaunch::worker
