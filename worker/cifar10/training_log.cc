#include "worker/cifar10/training_log.h"

#include <fmt/format.h>

namespace dslaunch::worker::cifar10 {
namespace {

constexpr std::int64_t kStepsPerRateLine = 2000;

}  // namespace

TrainingLog::TrainingLog(Job& job, const Plan& plan, const Engine& engine)
    : job_(job), plan_(plan), engine_(engine), bar_(job.DrawsProgress()) {}

void TrainingLog::Record(const Batch& batch, const at::Tensor& loss) {
  const std::int64_t epoch = (steps_ / plan_.steps_per_epoch) + 1;
  const std::int64_t step_in_epoch = (steps_ % plan_.steps_per_epoch) + 1;
  ++steps_;
  images_ += batch.whole_size;
  if (batch.fraction > 0) {
    loss_sum_ = losses_ == 0 ? loss.detach().to(at::kDouble) : loss_sum_.add_(loss.detach());
    ++losses_;
  }
  if (throttle_.Due() || steps_ == plan_.steps) ShowProgress();

  if (steps_ % kStepsPerRateLine == 0) {
    const EngineConfig& config = engine_.Config();
    Print(fmt::format("step={}, skipped=0, lr=[{}], mom=[[{}, {}]]", steps_,
                      config.schedule.RateFor(steps_ + 1), config.optimizer.beta1,
                      config.optimizer.beta2));
  }
  const bool line_is_due = step_in_epoch % plan_.log_interval == 0;
  if (line_is_due && job_.Rank() == 0) {
    Print(fmt::format("[{: d}, {: 5d}] loss: {: .3f}", epoch, step_in_epoch,
                      loss_sum_.item<double>() / static_cast<double>(losses_)));
  }
  if (line_is_due || step_in_epoch == plan_.steps_per_epoch) losses_ = 0;
}

double TrainingLog::Finish() {
  const double seconds = Seconds();
  const double rate = static_cast<double>(images_) / seconds;
  Print("Finished Training");
  Print(fmt::format("Throughput: {:.0f} images/s ({} images in {:.1f} s)", rate, images_, seconds));
  return rate;
}

void TrainingLog::ShowProgress() {
  const std::int64_t epoch = ((steps_ - 1) / plan_.steps_per_epoch) + 1;
  if (losses_ == 0) {
    job_.ReportProgress(steps_, {{"epoch", static_cast<double>(epoch)}});
    return;
  }
  const double loss = loss_sum_.item<double>() / static_cast<double>(losses_);
  const Metric epoch_metric{"epoch", static_cast<double>(epoch)};
  if (const auto seconds = engine_.ComputeSeconds()) {
    job_.ReportProgress(steps_, {epoch_metric, {"loss", loss}, {"compute_seconds", *seconds}});
  } else {
    job_.ReportProgress(steps_, {epoch_metric, {"loss", loss}});
  }

  const double fraction = static_cast<double>(steps_) / static_cast<double>(plan_.steps);
  const auto left = static_cast<std::int64_t>(Seconds() * (1 - fraction) / fraction);
  bar_.Draw(fmt::format("epoch {}/{}", epoch, plan_.Epochs()), fraction,
            fmt::format("loss {:.3f}, {}:{:02} left", loss, left / 60, left % 60));
}

void TrainingLog::Print(const std::string& line) {
  bar_.Erase();
  job_.Print(line);
}

double TrainingLog::Seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace dslaunch::worker::cifar10
