#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "worker/base/console.h"
#include "worker/cifar10/options.h"
#include "worker/distributed/job.h"
#include "worker/engine/batch.h"
#include "worker/engine/engine.h"

namespace dslaunch::worker::cifar10 {

/// What training shows: the loss lines of DeepSpeed's example, a bar, and progress for dslaunch.
///
/// Reading a loss waits for the GPU, so it is read only when something is about to be shown.
class TrainingLog {
 public:
  TrainingLog(Job& job, const Plan& plan, const Engine& engine);

  /// Call it after each step, with this rank's mean loss.
  void Record(const Batch& batch, const at::Tensor& loss);

  /// Prints the closing lines, and returns the whole job's images a second.
  double Finish();

 private:
  void ShowProgress();
  void Print(const std::string& line);
  [[nodiscard]] double Seconds() const;

  Job& job_;
  const Plan& plan_;
  const Engine& engine_;
  ProgressBar bar_;
  Throttle throttle_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::int64_t steps_ = 0;
  std::size_t images_ = 0;
  at::Tensor loss_sum_;  ///< Since the last line, or the start of the epoch.
  std::int64_t losses_ = 0;
};

}  // namespace dslaunch::worker::cifar10
