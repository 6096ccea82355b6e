#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "worker/base/console.h"
#include "worker/base/stopwatch.h"
#include "worker/cifar10/plan.h"
#include "worker/distributed/job.h"
#include "worker/engine/engine.h"
#include "worker/engine/metrics_log.h"

namespace dslaunch::worker::cifar10 {

/// What training shows: the lines of DeepSpeed's example, a bar, metrics, and progress for
/// dslaunch.
class TrainingLog {
 public:
  TrainingLog(Job& job, const Plan& plan, const Engine& engine, MetricsLog& metrics);

  /// Call it after each step.
  void Record(std::size_t images);

  /// Prints the closing lines, and returns the whole job's images a second.
  double Finish();

 private:
  struct Mean {
    double sum = 0;
    std::int64_t count = 0;

    void Add(double value) {
      sum += value;
      ++count;
    }
    [[nodiscard]] double Value() const { return sum / static_cast<double>(count); }
  };

  void ShowProgress(std::int64_t epoch);
  void WriteMetrics(std::int64_t epoch);
  void PrintOptimizer();

  Job& job_;
  const Plan& plan_;
  const Engine& engine_;
  MetricsLog& metrics_;
  ProgressBar bar_;
  Throttle throttle_;
  Stopwatch stopwatch_;
  std::int64_t first_step_;
  std::size_t images_ = 0;
  Mean line_loss_;    ///< Since the last line, or the start of the epoch.
  Mean record_loss_;  ///< Since the last record of metrics.
};

}  // namespace dslaunch::worker::cifar10
