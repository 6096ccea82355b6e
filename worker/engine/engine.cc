#include "worker/engine/engine.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "worker/base/errors.h"
#include "worker/base/memory.h"
#include "worker/engine/mixture_of_experts.h"

namespace dslaunch::worker {
namespace {

// The bucket in use, the one on its way, and one more for a layer that straddles two.
constexpr std::int64_t kWholeBuckets = 3;

constexpr const char* kNotFiniteAdvice =
    "Look for bad input, or lower the learning rate. The weights were not updated with it.";

at::Tensor CopyToCpu(const at::Tensor& tensor) {
  return tensor.detach().to(at::kCPU,
                            tensor.is_floating_point() ? at::kFloat : tensor.scalar_type(),
                            /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
}

}  // namespace

Engine::Engine(torch::nn::Module& model, EngineConfig config, Group& group)
    : model_(model),
      config_(std::move(config)),
      group_(group),
      layout_(model, config_, group),
      optimizer_(config_.optimizer, group.Device()),
      own_loss_(at::zeros({}, at::dtype(at::kFloat).device(group.Device()))) {
  const at::NoGradGuard no_grad;
  if (config_.zero_stage > 0 && group.Device().is_cpu()) ReturnLargeBlocksWhenFreed();
  if (config_.zero_stage == 3) gatherer_.emplace(kWholeBuckets * config_.bucket_size);
  // One at a time, so that under stage 3 a GPU never holds the whole model.
  for (Bucket& bucket : layout_.buckets) {
    bucket.Adopt(config_);
    if (gatherer_) gatherer_->Manage(bucket);
  }
  for (Bucket& bucket : layout_.buckets) optimizer_.AddState(bucket);
  reducer_.emplace(layout_.buckets, /*shards=*/config_.zero_stage >= 2);
  if (config_.precision == Precision::kFp16)
    progress_.loss_scale.value = config_.loss_scale.initial;
}

void Engine::Backward(const at::Tensor& mean_loss, double fraction, bool last) {
  const at::Tensor loss = mean_loss.to(at::kFloat);  // fp16 could not hold the scale
  // The mean over an empty share is NaN, though its gradients are zeros.
  if (fraction > 0) own_loss_.add_(loss.detach().squeeze(), fraction);
  reducer_->Backward(loss, fraction * GradientScale(), last);
}

void Engine::Step() {
  const at::NoGradGuard no_grad;
  reducer_->Finish();
  if (since_last_step_ && group_.Device().is_cpu()) {
    compute_seconds_ = since_last_step_->Seconds() - reducer_->SecondsWaited() -
                       (gatherer_ ? gatherer_->SecondsWaited() : 0);
  }
  AddUpStep();
  ++progress_.steps;
  if (!std::isfinite(loss_)) FailOnLoss();

  const bool is_scaled = config_.precision == Precision::kFp16;
  if (std::isfinite(gradient_norm_)) {
    Update();
    if (is_scaled) progress_.loss_scale.AfterCleanStep(config_.loss_scale);
  } else if (is_scaled && progress_.loss_scale.AfterOverflow(config_.loss_scale)) {
    ++progress_.skipped;
  } else {
    FailOnGradient();
  }
  reducer_->Clear();
  own_loss_.zero_();
  RefreshWeights();
  since_last_step_.emplace();
}

// As in DeepSpeed, the loss scale applies to a rank's own mean, however many ranks there are.
double Engine::GradientScale() const {
  return config_.precision == Precision::kFp16 ? progress_.loss_scale.value * group_.Size() : 1;
}

// The step's one wait for a GPU. Every rank gets the same sums, and so decides alike.
void Engine::AddUpStep() {
  const at::Tensor square = at::zeros_like(own_loss_);
  for (const Bucket& bucket : layout_.buckets) {
    const double copies = bucket.is_sharded ? 1 : bucket.replicas->Size();
    square.add_(bucket.gradient.dot(bucket.gradient), 1 / copies);
  }
  at::Tensor sums = at::stack({own_loss_, square});
  group_.Sum(sums);
  sums = sums.cpu();
  loss_ = sums.const_data_ptr<float>()[0];
  gradient_norm_ = std::sqrt(sums.const_data_ptr<float>()[1]) / GradientScale();
}

void Engine::Update() {
  double divisor = GradientScale();
  if (config_.gradient_clipping > 0) {
    divisor *= std::max(1.0, (gradient_norm_ + 1e-6) / config_.gradient_clipping);
  }
  rate_ = config_.schedule(Updates());
  optimizer_.Update(layout_.buckets, Updates(), rate_, divisor);
  if (!config_.average_decay) return;
  for (const Bucket& bucket : layout_.buckets) {
    bucket.shares.at(Bucket::kAverage)
        .lerp_(bucket.shares.at(Bucket::kWeights), 1 - *config_.average_decay);
  }
}

void Engine::RefreshWeights() {
  if (gatherer_) {
    gatherer_->ReleaseAll();
    return;
  }
  Pending previous;
  for (const Bucket& bucket : layout_.buckets)
    std::exchange(previous, bucket.StartRefresh()).Wait();
  previous.Wait();
}

void Engine::FailOnLoss() {
  const at::Tensor losses = group_.Concatenate(own_loss_.view(1));
  const auto culprit = losses.isfinite().to(at::kInt).argmin().item<int>();
  const std::string text =
      fmt::format("the loss is {} at step {}, on rank {}. {}",
                  std::isnan(loss_) ? "NaN" : "infinite", Steps(), culprit, kNotFiniteAdvice);
  if (culprit == group_.Rank()) throw Failure(text);
  throw PeerFailure(text);
}

void Engine::FailOnGradient() const {
  const std::string text =
      config_.precision == Precision::kFp16
          ? fmt::format(
                "the gradient overflows at step {}, at the lowest loss scale of {}. Use "
                "bf16 or fp32, or lower the learning rate.",
                Steps(), progress_.loss_scale.value)
          : fmt::format("the gradient is not finite at step {}. {}", Steps(), kNotFiniteAdvice);
  if (group_.Rank() == 0) throw Failure(text);
  throw PeerFailure(text);
}

void Engine::ShareBuffers() {
  for (const auto& [name, buffer] : layout_.buffers) {
    const at::Tensor shared = buffer.contiguous();
    group_.Broadcast(shared);
    buffer.copy_(shared);
  }
}

void Engine::ContinueFrom(const Progress& progress) {
  progress_ = progress;
  RefreshWeights();
}

NamedTensors Engine::Collect(const std::string& kind) {
  TORCH_CHECK(layout_.buckets.front().shares.contains(kind), "the engine keeps no ", kind);
  const at::NoGradGuard no_grad;
  std::map<const c10::TensorImpl*, at::Tensor> trained;
  for (const Bucket& bucket : layout_.buckets) {
    const NamedTensors tensors = bucket.Export(kind);
    for (const Bucket::Slot& slot : bucket.slots) {
      trained[slot.parameter.unsafeGetTensorImpl()] = CopyToCpu(tensors.at(slot.name));
    }
  }
  NamedTensors weights;
  for (const auto& item : model_.named_parameters()) {
    const auto found = trained.find(item.value().unsafeGetTensorImpl());
    weights[item.key()] = found != trained.end() ? found->second : CopyToCpu(item.value());
  }
  for (const auto& [name, buffer] : layout_.buffers) {
    const at::Tensor shared = buffer.clone(at::MemoryFormat::Contiguous);
    group_.Broadcast(shared);
    weights[name] = CopyToCpu(shared);
  }
  for (const MixtureOfExperts::Named& named : MixtureOfExperts::FindIn(model_)) {
    named.layer->AddOtherRanksExperts(named.prefix, weights);
  }
  return weights;
}

void SeedEachRank(const Group& group, std::uint32_t seed) {
  at::manual_seed((std::uint64_t{seed} * 1'000'003) + static_cast<std::uint64_t>(group.Rank()) + 1);
}

void ReportStep(Job& job, const Engine& engine, std::vector<Metric> metrics) {
  if (const auto seconds = engine.ComputeSeconds())
    metrics.push_back({"compute_seconds", *seconds});
  job.ReportProgress(engine.Steps(), metrics);
}

void NoticeIdleRanks(const Job& job, std::int64_t batch_size) {
  if (batch_size >= job.WorldSize()) return;
  job.Notice(fmt::format("a batch of {} leaves some of the {} ranks idle: raise --batch-size",
                         batch_size, job.WorldSize()));
}

}  // namespace dslaunch::worker
