#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "worker/engine/batch_sizes.h"
#include "worker/engine/config.h"
#include "worker/engine/schedule.h"

namespace dslaunch::worker {

/// A ds_config.json. What is unset here is left to the program.
struct DeepspeedConfig {
  /// Both throw a UsageError that names the key which is wrong or not supported.
  [[nodiscard]] static DeepspeedConfig Read(const std::filesystem::path& path);
  [[nodiscard]] static DeepspeedConfig From(const nlohmann::json& file, const std::string& source);

  /// `run_steps` is the length of a decay that the file leaves open.
  void ApplyTo(EngineConfig& config, std::int64_t run_steps) const;

  std::string source;
  std::string content;  ///< Equal for files that differ only in layout and comments.
  std::string notice;   ///< What was ignored or filled in; empty if nothing was.

  BatchRule batch;
  std::optional<std::int64_t> steps_per_print;
  std::optional<OptimizerConfig> optimizer;
  std::optional<WarmupSchedule> schedule;
  double rate = 1e-3;
  std::optional<double> gradient_clipping;
  std::optional<Precision> precision;
  std::optional<LossScaleConfig> loss_scale;
  std::optional<int> zero_stage;
  std::optional<std::int64_t> bucket_size;
};

}  // namespace dslaunch::worker
