#include "worker/engine/optimizer.h"

#include <ATen/ATen.h>

#include <optional>
#include <vector>

namespace dslaunch::worker {
namespace {

constexpr const char* kMean = "exp_avg";
constexpr const char* kMeanSquare = "exp_avg_sq";
constexpr const char* kMomentum = "momentum_buffer";

}  // namespace

Optimizer::Optimizer(const OptimizerConfig& config, c10::Device device)
    : config_(config),
      update_(at::zeros({}, at::dtype(at::kFloat).device(device))),
      divisor_(at::zeros_like(update_)) {}

void Optimizer::AddState(Bucket& bucket) const {
  const auto add = [&](const char* name) {
    bucket.shares[name] = at::zeros_like(bucket.shares.at(Bucket::kWeights));
  };
  if (config_.kind != OptimizerConfig::Kind::kSgd) {
    add(kMean);
    add(kMeanSquare);
  } else if (config_.momentum != 0) {
    add(kMomentum);
  }
}

void Optimizer::Update(std::vector<Bucket>& buckets, std::int64_t update, double rate,
                       double divisor) const {
  update_.fill_(static_cast<double>(update));
  std::optional<at::Tensor> scale;
  if (divisor != 1) scale = divisor_.fill_(divisor);

  for (Bucket& bucket : buckets) {
    const at::Tensor& weights = bucket.shares.at(Bucket::kWeights);
    const double own_rate = rate * bucket.rule.rate_factor;
    const double decay = bucket.rule.weight_decay.value_or(config_.weight_decay);
    if (config_.kind == OptimizerConfig::Kind::kSgd) {
      std::vector<at::Tensor> momentum;
      if (config_.momentum != 0) momentum.push_back(bucket.shares.at(kMomentum));
      at::_fused_sgd_(weights, bucket.gradient, momentum, decay, config_.momentum, own_rate,
                      config_.dampening, config_.nesterov, /*maximize=*/false,
                      /*is_first_step=*/update == 1 && !momentum.empty(), scale);
    } else if (config_.kind == OptimizerConfig::Kind::kAdam) {
      at::_fused_adam_(weights, bucket.gradient, bucket.shares.at(kMean),
                       bucket.shares.at(kMeanSquare), /*max_exp_avg_sqs=*/{}, update_, own_rate,
                       config_.beta1, config_.beta2, decay, config_.epsilon, /*amsgrad=*/false,
                       /*maximize=*/false, scale);
    } else {
      at::_fused_adamw_(weights, bucket.gradient, bucket.shares.at(kMean),
                        bucket.shares.at(kMeanSquare), /*max_exp_avg_sqs=*/{}, update_, own_rate,
                        config_.beta1, config_.beta2, decay, config_.epsilon, /*amsgrad=*/false,
                        /*maximize=*/false, scale);
    }
  }
}

}  // namespace dslaunch::worker
