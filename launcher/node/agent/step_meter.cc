#include "launcher/node/agent/step_meter.h"

#include "launcher/model/job/attempt_state.h"
#include "launcher/model/job/time_account.h"

namespace dslaunch {

void StepMeter::NoteProgress(Rank rank, const v1::Progress& progress) {
  const auto [place, is_first] = reported_.try_emplace(rank);
  v1::Steps::Span& span = place->second;
  const double seconds = Seconds(Clock::now() - started_at_);
  if (is_first) {
    span.set_first_seconds(seconds);
    span.set_first_step(progress.step());
  } else if (progress.step() == span.last_step()) {
    return;  // A sign of life, and no step.
  } else if (progress.step() < span.last_step()) {
    span.set_went_back(true);
  }
  span.set_last_seconds(seconds);
  span.set_last_step(progress.step());
}

v1::Steps StepMeter::Measure(std::span<const Recorders::BackwardPasses> passes) const {
  v1::Steps steps;
  for (const auto& [rank, span] : reported_) {
    v1::Steps own;
    *own.mutable_reported() = span;
    NarrowSteps(steps, own);
  }
  for (const auto& [first, last] : passes) {
    v1::Steps own;
    own.mutable_backward()->set_first_seconds(Seconds(first - started_at_));
    own.mutable_backward()->set_last_seconds(Seconds(last - started_at_));
    NarrowSteps(steps, own);
  }
  return steps;
}

}  // namespace dslaunch
