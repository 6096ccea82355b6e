#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "worker/base/system.h"
#include "worker/distributed/job.h"

namespace dslaunch::worker {

/// Results to look at: metrics.jsonl, and TensorBoard's event files in tensorboard/.
class MetricsLog {
 public:
  /// Writes nothing if `folder` is empty, which is what ranks other than 0 pass. Records that an
  /// earlier run made after `first_step` are dropped, as this run will make them again.
  MetricsLog(const std::filesystem::path& folder, std::int64_t first_step);

  void Write(std::int64_t step, const std::vector<Metric>& metrics);

 private:
  std::optional<File> lines_;
  std::optional<File> events_;
};

}  // namespace dslaunch::worker
