#include "worker/cifar10/plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "worker/cifar10/convnet.h"
#include "worker/cifar10/lenet.h"
#include "worker/engine/schedule.h"

namespace dslaunch::worker::cifar10 {
namespace {

struct ModelSize {
  std::int64_t epochs;
  std::int64_t batch_size;
  std::array<std::int64_t, 3> widths{};
};

ModelSize SizeOf(const std::string& model) {
  if (model == "convnet") return {.epochs = 9, .batch_size = 256, .widths = {32, 128, 128}};
  if (model == "convnet-wide") return {.epochs = 20, .batch_size = 512, .widths = {64, 256, 256}};
  return {.epochs = 30, .batch_size = 16};
}

/// The ds_config of DeepSpeed's example.
EngineConfig LeNetRecipe() {
  return {.optimizer = {.weight_decay = 3e-7, .beta1 = 0.8},
          .schedule = WarmupSchedule{.min_rate = 0, .max_rate = 1e-3, .warmup_steps = 1000},
          .gradient_clipping = 1,
          .loss_scale = {.initial = 32768, .window = 500}};
}

/// Nesterov SGD under a triangular schedule, with airbench's rates.
EngineConfig ConvNetRecipe(std::size_t batch_size, std::int64_t steps, bool boosts_biases) {
  constexpr double kRatePerImage = 1.465e-3;
  constexpr double kDecay = 1.33e-3;
  constexpr double kBiasBoost = 64;
  constexpr double kPeakAt = 0.23;

  const double peak = kRatePerImage * static_cast<double>(batch_size);
  const auto schedule = [=](std::int64_t update) {
    const double done = static_cast<double>(update - 1) / static_cast<double>(steps);
    return done < kPeakAt ? std::lerp(0.2 * peak, peak, done / kPeakAt)
                          : peak * (1 - done) / (1 - kPeakAt);
  };
  const auto rule_for = [=](const std::string& name) {
    ParameterRule rule{.keep_fp32 = name.starts_with("body.norm")};
    if (boosts_biases && name.ends_with(".bias")) {
      rule.rate_factor = kBiasBoost;
      rule.weight_decay = kDecay / kBiasBoost;
    }
    return rule;
  };
  return {.optimizer = {.kind = OptimizerConfig::Kind::kSgd,
                        .weight_decay = kDecay,
                        .momentum = 0.85,
                        .nesterov = true},
          .schedule = schedule,
          .rule_for = rule_for,
          .loss_scale = {.initial = 1024}};
}

std::string DescribeModel(const Options& options) {
  std::vector<std::int64_t> counts;
  counts.reserve(options.experts.layers.size());
  for (const ExpertsConfig& layer : options.experts.layers) counts.push_back(layer.experts);
  if (counts.empty()) return options.model;
  return fmt::format("{} with {} {}experts", options.model, fmt::join(counts, "+"),
                     options.experts.residual ? "residual " : "");
}

}  // namespace

Plan::Plan(const Options& options, const DataSet& data, const Group& group)
    : seed(options.seed), model(DescribeModel(options)), augments(options.model != "lenet") {
  const ModelSize size = SizeOf(options.model);
  const DeepspeedConfig& config = options.config;
  const BatchSizes batch = config.batch.Resolve(
      group.Size(), options.batch_size.value_or(size.batch_size), config.source);
  batch_size = static_cast<std::size_t>(batch.total);
  accumulation = static_cast<std::size_t>(batch.accumulation);
  steps_per_epoch = static_cast<std::int64_t>((data.train.Size() + batch_size - 1) / batch_size);

  // --max-steps cuts a run short and leaves its schedule alone, so that a resume can finish it.
  const std::int64_t all_steps =
      steps_per_epoch * options.epochs.value_or(data.is_demo ? 3 : size.epochs);
  steps = std::min(all_steps, options.max_steps.value_or(all_steps));
  // A large batch makes a short epoch, which should still get its line.
  log_interval = options.log_interval.value_or(
      std::min<std::int64_t>(data.is_demo ? 100 : 2000, steps_per_epoch));
  steps_per_print = config.steps_per_print.value_or(2000);

  engine = options.model == "lenet" ? LeNetRecipe()
                                    : ConvNetRecipe(batch_size, all_steps, !config.optimizer);
  engine.precision = group.Device().is_cuda() ? Precision::kFp16 : Precision::kFp32;
  config.ApplyTo(engine, all_steps);

  identity = {{"the model", model},
              {"the data", data.identity},
              {"the batch size", std::to_string(batch_size)},
              {"the seed", std::to_string(seed)}};
}

std::int64_t Plan::Epochs() const { return (steps + steps_per_epoch - 1) / steps_per_epoch; }

std::string Plan::Describe() const {
  constexpr std::array kPrecisions{"fp32", "bf16", "fp16"};
  return fmt::format("{} steps of {} images{}, seed {}; {} in {}, ZeRO stage {}", steps, batch_size,
                     accumulation > 1 ? fmt::format(" in {} passes", accumulation) : "", seed,
                     model, kPrecisions.at(static_cast<std::size_t>(engine.precision)),
                     engine.zero_stage);
}

std::unique_ptr<Classifier> MakeModel(const Options& options, const DataSet& data, Group& group) {
  if (options.model == "lenet") return std::make_unique<LeNet>(options.experts, group);
  return std::make_unique<ConvNet>(SizeOf(options.model).widths, data.train);
}

}  // namespace dslaunch::worker::cifar10
