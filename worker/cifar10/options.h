#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "worker/base/flags.h"
#include "worker/data/cifar10_source.h"
#include "worker/data/data_set.h"

namespace dslaunch::worker::cifar10 {

struct Options : CommonOptions {
  Cifar10Source source;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> max_steps;
  std::optional<std::int64_t> log_interval;
};

/// `arguments` leaves out the program's name. Throws UsageError or HelpRequest.
[[nodiscard]] Options ParseOptions(std::span<const char* const> arguments);

/// The length of a run, once the data has settled the defaults.
struct Plan {
  Plan(const Options& options, const DataSet& data);

  [[nodiscard]] std::int64_t Epochs() const;

  /// All that the ranks must agree on, in words.
  [[nodiscard]] std::string Describe() const;

  std::uint32_t seed;
  std::size_t batch_size;  ///< Over all ranks.
  std::int64_t steps_per_epoch;
  std::int64_t steps;
  std::int64_t log_interval;
};

}  // namespace dslaunch::worker::cifar10
