#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "dslaunch/v1/report.pb.h"

namespace dslaunch {

/// When a rank said something.
struct Moment {
  double job = 0;   ///< Seconds since the job began, on arrival.
  double node = 0;  ///< Seconds by its node's clock, which a slow reader or network does not skew.
};

/// What one line, or one drawing of a progress bar, says about training.
struct Reading {
  v1::Progress::Source source = v1::Progress::LINE;
  std::optional<std::int64_t> step;  ///< As printed: it may start again with each epoch.
  std::optional<std::int64_t> total;
  std::optional<std::int64_t> epoch;
  std::optional<std::int64_t> last_epoch;
  std::optional<double> steps_per_second;
  std::optional<double> loss;
  int loss_doubt = 0;     ///< Of a job's several losses, the one with the least is its loss.
  std::string loss_name;  ///< Empty if the line only betrays a NaN.
  std::map<std::string, double> values;
  /// Above 0 for steps that count only for want of others, as in DeepSpeed's own lines.
  int step_doubt = 0;

  // Of a bar:
  std::string label;  ///< Its letters alone, so that it stays the same.
  bool is_nested = false;
  bool is_lightning = false;  ///< Its epochs count from 0, and each has `total` steps.
};

/// tqdm's and Lightning's bars, and lines that name a loss or come from DeepSpeed. Nothing for
/// validation, loading and all else. `line` has no control sequences.
[[nodiscard]] std::optional<Reading> ParseProgress(std::string_view line);

/// Nothing unless it is whole, not negative, and far enough from overflow to be added up.
[[nodiscard]] std::optional<std::int64_t> AsCount(double number);

}  // namespace dslaunch
