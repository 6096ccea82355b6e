#include "worker/engine/deepspeed_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "worker/base/errors.h"
#include "worker/base/json_file.h"
#include "worker/engine/config_section.h"

namespace dslaunch::worker {
namespace {

constexpr std::size_t kMaxConfigSize = std::size_t{1} << 20;

// The product of two of these and a number of ranks fits 64 bits.
constexpr std::int64_t kMaxMicroBatch = 1 << 20;
constexpr std::int64_t kMaxLength = 1'000'000'000'000;
constexpr double kMaxRate = 1e6;

void ReadAdam(ConfigSection& params, OptimizerConfig& optimizer) {
  if (const nlohmann::json* betas = params.Raw("betas")) {
    const auto is_beta = [](const nlohmann::json& beta) {
      return beta.is_number() && beta.get<double>() >= 0 && beta.get<double>() < 1;
    };
    if (!betas->is_array() || betas->size() != 2 || !std::ranges::all_of(*betas, is_beta)) {
      params.Refuse("betas", "two numbers from 0 to below 1");
    }
    optimizer.beta1 = betas->front();
    optimizer.beta2 = betas->back();
  }
  optimizer.epsilon = params.Number("eps", 1e-30, 1).value_or(optimizer.epsilon);
  if (!params.Switch("bias_correction").value_or(true)) params.Refuse("bias_correction", "true");
}

void ReadSgd(ConfigSection& params, OptimizerConfig& optimizer) {
  optimizer.kind = OptimizerConfig::Kind::kSgd;
  optimizer.momentum = params.Number("momentum", 0, 1).value_or(0);
  optimizer.dampening = params.Number("dampening", 0, 1).value_or(0);
  optimizer.nesterov = params.Switch("nesterov").value_or(false);
  if (optimizer.nesterov && (optimizer.momentum == 0 || optimizer.dampening != 0)) {
    params.Refuse("nesterov", "false, unless there is momentum and no dampening");
  }
}

void ReadOptimizer(ConfigSection& section, DeepspeedConfig& config) {
  const auto type = section.Choice("type", {"Adam", "AdamW", "SGD"});
  if (!type) section.Refuse("type", "Adam, AdamW or SGD");
  OptimizerConfig& optimizer = config.optimizer.emplace();
  if (type == "SGD") optimizer.kind = OptimizerConfig::Kind::kSgd;

  if (auto params = section.Section("params")) {
    config.rate = params->Number("lr", 0, kMaxRate).value_or(config.rate);
    if (type == "SGD") {
      ReadSgd(*params, optimizer);
    } else {
      ReadAdam(*params, optimizer);
      // DeepSpeed's Adam is AdamW unless it is told otherwise.
      const bool decouples = params->Switch("adam_w_mode").value_or(true) || type == "AdamW";
      if (!decouples) optimizer.kind = OptimizerConfig::Kind::kAdam;
      // It then hands over to PyTorch's AdamW, which has a default of its own.
      if (params->Switch("torch_adam").value_or(false) && decouples) optimizer.weight_decay = 0.01;
    }
    optimizer.weight_decay =
        params->Number("weight_decay", 0, kMaxRate).value_or(optimizer.weight_decay);
    params->Finish({"fused", "foreach", "set_grad_none", "fp32_optimizer_states"});
  }
  section.Finish({"legacy_fusion"});
}

void ReadScheduler(ConfigSection& section, DeepspeedConfig& config) {
  const auto type = section.Choice("type", {"WarmupLR", "WarmupDecayLR", "WarmupCosineLR"});
  if (!type) section.Refuse("type", "WarmupLR, WarmupDecayLR or WarmupCosineLR");
  WarmupSchedule& schedule = config.schedule.emplace(WarmupSchedule{.max_rate = config.rate});
  if (type == "WarmupDecayLR") schedule.decay = WarmupSchedule::Decay::kLinear;
  if (type == "WarmupCosineLR") {
    schedule.decay = WarmupSchedule::Decay::kCosine;
    schedule.final_rate = config.rate * 1e-4;
  }
  bool has_peak = config.optimizer.has_value();
  if (auto params = section.Section("params")) {
    schedule.warmup_steps = params->Count("warmup_num_steps", 0, kMaxLength).value_or(1000);
    schedule.logarithmic = params->Choice("warmup_type", {"log", "linear"}) != "linear";
    if (type != "WarmupLR")
      schedule.total_steps = params->Count("total_num_steps", 1, kMaxLength).value_or(0);
    if (type == "WarmupCosineLR") {
      schedule.min_rate = config.rate * params->Number("warmup_min_ratio", 0, 1).value_or(0);
      schedule.final_rate = config.rate * params->Number("cos_min_ratio", 0, 1).value_or(1e-4);
    } else {
      // Left out, WarmupDecayLR's peak is not the optimiser's rate.
      if (type == "WarmupDecayLR" && !params->Has("warmup_max_lr")) schedule.max_rate = 1e-3;
      schedule.max_rate = params->Number("warmup_max_lr", 0, kMaxRate).value_or(schedule.max_rate);
      schedule.min_rate = schedule.final_rate =
          params->Number("warmup_min_lr", 0, kMaxRate).value_or(0);
    }
    (void)params->Count("last_batch_iteration", -1, -1);
    has_peak |= type != "WarmupCosineLR" && params->Raw("warmup_max_lr") != nullptr;
    params->Finish();
  }
  if (!has_peak) {
    throw UsageError(config.source +
                     ": the scheduler takes its peak from the optimizer's lr, and "
                     "the file has no optimizer: add one");
  }
  section.Finish();
}

LossScaleConfig ReadLossScale(ConfigSection& fp16) {
  LossScaleConfig scale;
  const double fixed = fp16.Number("loss_scale", 0, 1e30).value_or(0);
  const auto power = static_cast<double>(fp16.Count("initial_scale_power", 0, 100).value_or(16));
  scale.dynamic = fixed == 0;
  scale.initial = scale.dynamic ? std::exp2(power) : fixed;
  scale.window = fp16.Count("loss_scale_window", 1, kMaxLength).value_or(scale.window);
  scale.hysteresis = fp16.Count("hysteresis", 0, kMaxLength).value_or(scale.hysteresis);
  scale.consecutive_hysteresis = fp16.Switch("consecutive_hysteresis").value_or(false);
  scale.minimum = fp16.Number("min_loss_scale", 0, 1e30).value_or(scale.minimum);
  return scale;
}

void ReadPrecision(ConfigSection& root, DeepspeedConfig& config) {
  std::vector<Precision> enabled;
  bool is_open = false;
  for (const char* key : {"fp16", "bf16", "bfloat16"}) {
    auto section = root.Section(key);
    if (!section) continue;
    const bool is_fp16 = std::string_view(key) == "fp16";
    const auto on = section->Switch("enabled");
    const bool is_auto = !on && section->Has("enabled");
    is_open |= is_auto;
    if (is_fp16) config.loss_scale = ReadLossScale(*section);
    if (on == true) enabled.push_back(is_fp16 ? Precision::kFp16 : Precision::kBf16);
    if (on != false) section->Finish({"auto_cast", "immediate_grad_update", "check_*"});
  }
  if (enabled.size() > 1) {
    throw UsageError(config.source + ": fp16 and bf16 are both enabled: choose one");
  }
  if (!enabled.empty()) {
    config.precision = enabled.front();
  } else if (!is_open) {
    config.precision = Precision::kFp32;
  }
}

void ReadZero(ConfigSection& root, DeepspeedConfig& config) {
  const nlohmann::json* raw = root.Raw("zero_optimization");
  config.zero_stage = 0;
  if (raw == nullptr || *raw == nlohmann::json::object()) return;
  if (raw->is_boolean()) {  // DeepSpeed's first form
    config.zero_stage = raw->get<bool>() ? 1 : 0;
    return;
  }
  ConfigSection zero = *root.Section("zero_optimization");
  config.zero_stage = static_cast<int>(zero.Count("stage", 0, 3).value_or(0));
  config.bucket_size = zero.Count("reduce_bucket_size", 1, kMaxLength);
  // The engine always does what these turn on.
  for (const char* key :
       {"allgather_partitions", "contiguous_gradients", "overlap_comm", "reduce_scatter"}) {
    if (zero.Has(key) && raw->at(key) == true) (void)zero.Raw(key);
  }
  zero.Finish({"allgather_*",
               "contiguous_gradients",
               "cpu_offload*",
               "elastic_checkpoint",
               "enable_sanity_checks",
               "gather_16bit_weights_on_model_save",
               "ignore_unused_parameters",
               "leaf_module",
               "legacy_stage1",
               "load_from_fp32_weights",
               "log_trace_cache_warnings",
               "max_live_parameters",
               "max_reuse_distance",
               "memory_efficient_linear",
               "mics_*",
               "model_persistence_threshold",
               "offload_*",
               "overlap_comm",
               "override_module_apply",
               "param_persistence_threshold",
               "pipeline_loading_checkpoint",
               "prefetch_bucket_size",
               "reduce_scatter",
               "round_robin_gradients",
               "stage3_*",
               "sub_group_size",
               "use_multi_rank_bucket_allreduce",
               "zero_hpz_partition_size"});
}

std::string Describe(const ConfigSection::Remarks& remarks) {
  std::vector<std::string> parts;
  if (!remarks.ignored.empty()) {
    parts.push_back(
        fmt::format("ignoring what only tunes DeepSpeed: {}", fmt::join(remarks.ignored, ", ")));
  }
  if (!remarks.automatic.empty()) {
    parts.push_back(
        fmt::format(R"("auto" takes the default for {})", fmt::join(remarks.automatic, ", ")));
  }
  return parts.empty() ? "" : fmt::format("{}: {}", remarks.source, fmt::join(parts, "; "));
}

}  // namespace

DeepspeedConfig DeepspeedConfig::Read(const std::filesystem::path& path) {
  return From(ReadLenientJson(path, kMaxConfigSize), path.string());
}

DeepspeedConfig DeepspeedConfig::From(const nlohmann::json& file, const std::string& source) {
  if (!file.is_object()) throw UsageError(source + " must hold a JSON object, in braces");
  DeepspeedConfig config{.source = source, .content = file.dump()};
  ConfigSection::Remarks remarks{source};
  ConfigSection root(file, "", remarks);

  config.batch = {.total = root.Count("train_batch_size", 1, kMaxLength),
                  .micro = root.Count("train_micro_batch_size_per_gpu", 1, kMaxMicroBatch),
                  .accumulation = root.Count("gradient_accumulation_steps", 1, kMaxMicroBatch)};
  config.steps_per_print = root.Count("steps_per_print", 1, kMaxLength);
  config.gradient_clipping = root.Number("gradient_clipping", 0, 1e30).value_or(1);
  if (auto section = root.Section("optimizer")) ReadOptimizer(*section, config);
  if (auto section = root.Section("scheduler")) ReadScheduler(*section, config);
  ReadPrecision(root, config);
  ReadZero(root, config);
  (void)root.Choice("gradient_allreduce_op", {"mean"});
  root.Finish({"activation_checkpointing",
               "aio",
               "autotuning",
               "checkpoint",
               "comet",
               "comms_logger",
               "communication_data_type",
               "compile",
               "csv_monitor",
               "cuda_visible_devices",
               "data_types",
               "disable_allgather",
               "dump_state",
               "flops_profiler",
               "gradient_predivide_factor",
               "graph_harvesting",
               "memory_breakdown",
               "nebula",
               "prescale_gradients",
               "sparse_gradients",
               "tensorboard",
               "timers",
               "use_data_before_expert_parallelism",
               "wall_clock_breakdown",
               "wandb",
               "zero_allow_untested_optimizer",
               "zero_force_ds_cpu_optimizer"});
  config.notice = Describe(remarks);
  return config;
}

void DeepspeedConfig::ApplyTo(EngineConfig& config, std::int64_t run_steps) const {
  if (optimizer) {
    config.optimizer = *optimizer;
    config.schedule = [constant = rate](std::int64_t /*update*/) { return constant; };
  }
  if (schedule) {
    WarmupSchedule complete = *schedule;
    if (complete.total_steps == 0) complete.total_steps = run_steps;
    config.schedule = complete;
  }
  config.gradient_clipping = gradient_clipping.value_or(config.gradient_clipping);
  config.precision = precision.value_or(config.precision);
  config.loss_scale = loss_scale.value_or(config.loss_scale);
  config.zero_stage = zero_stage.value_or(config.zero_stage);
  // DeepSpeed's usual sizes would put most models in one bucket, with no overlap and no saving.
  config.bucket_size = std::min(config.bucket_size, bucket_size.value_or(config.bucket_size));
}

}  // namespace dslaunch::worker
