#include "launcher/model/job/time_account.h"

#include <algorithm>
#include <cstddef>

namespace dslaunch {
namespace {

v1::Steps::Span Overlap(v1::Steps::Span span, const v1::Steps::Span& other) {
  span.set_first_seconds(std::max(span.first_seconds(), other.first_seconds()));
  span.set_last_seconds(std::min(span.last_seconds(), other.last_seconds()));
  span.set_first_step(std::min(span.first_step(), other.first_step()));
  span.set_last_step(std::min(span.last_step(), other.last_step()));
  span.set_went_back(span.went_back() || other.went_back());
  return span;
}

/// How many numbers lie in (low, high]. Exact for any two, as a rank may report what it likes.
std::uint64_t StepsBetween(std::int64_t low, std::int64_t high) {
  return high > low ? static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low) : 0;
}

std::uint64_t StepsFrom(std::int64_t resumed_at, const v1::Steps::Span& span) {
  if (resumed_at > span.last_step()) return 0;
  return StepsBetween(std::max(resumed_at, span.first_step()), span.last_step()) + 1;
}

/// The repeated steps are taken to have lasted as long as the attempt's others.
double KeptSeconds(const v1::Steps::Span& span, std::uint64_t repeated) {
  const double all = span.last_seconds() - span.first_seconds();
  const std::uint64_t timed = StepsBetween(span.first_step(), span.last_step());
  if (repeated == 0) return all;
  if (repeated >= timed) return 0;
  return all * static_cast<double>(timed - repeated) / static_cast<double>(timed);
}

/// Whether the latest attempt has failed, so that its work since a checkpoint may be lost.
bool EndsInFault(const v1::Report& report) {
  const v1::AttemptReport& last = *report.history().rbegin();
  return last.has_cause() && last.cause().kind() != v1::Cause::CANCELLED;
}

}  // namespace

void NarrowSteps(v1::Steps& steps, const v1::Steps& other) {
  if (other.has_reported()) {
    const auto both =
        steps.has_reported() ? Overlap(steps.reported(), other.reported()) : other.reported();
    *steps.mutable_reported() = both;
  }
  if (other.has_backward()) {
    const auto both =
        steps.has_backward() ? Overlap(steps.backward(), other.backward()) : other.backward();
    *steps.mutable_backward() = both;
  }
}

void TimeAccount::BeginAttempt(double now) { entries_.push_back({.started_at = now}); }

void TimeAccount::Note(NodeId node, const v1::FromAgent& message) {
  const v1::Steps& steps = message.has_idle() ? message.idle().steps() : message.activity().steps();
  if (steps.has_reported() || steps.has_backward()) steps_[node] = steps;
}

void TimeAccount::EndAttempt(double failed_at) {
  entries_.back() = WithSteps(entries_.back());
  entries_.back().failed_at = failed_at;
  steps_.clear();
}

void TimeAccount::Complete(v1::Report& report) const {
  if (entries_.empty()) return;
  std::vector<Entry> entries = entries_;
  entries.back() = WithSteps(entries.back());
  if (std::ranges::any_of(entries, [](const Entry& entry) { return entry.span.has_value(); })) {
    CountTraining(entries, report);
  }
  CountLosses(entries, report);
}

TimeAccount::Entry TimeAccount::WithSteps(Entry entry) const {
  if (steps_.empty()) return entry;
  v1::Steps all;
  for (const auto& [node, steps] : steps_) NarrowSteps(all, steps);
  // One report, or one number over and over, spans no time.
  const bool is_reported =
      !all.has_backward() || all.reported().last_seconds() > all.reported().first_seconds();
  v1::Steps::Span span = is_reported ? all.reported() : all.backward();
  span.set_last_seconds(entry.started_at + std::max(span.first_seconds(), span.last_seconds()));
  span.set_first_seconds(entry.started_at + span.first_seconds());
  entry.has_numbers = is_reported && !span.went_back();
  entry.span = span;
  return entry;
}

void TimeAccount::CountTraining(const std::vector<Entry>& entries, v1::Report& report) {
  v1::Training& training = *report.mutable_training();
  // Going backwards: the lowest step that a later attempt began with.
  std::optional<std::int64_t> resumed_at;
  bool is_resume_known = false;
  for (std::size_t index = entries.size(); index-- > 0;) {
    const Entry& entry = entries[index];
    v1::AttemptReport& attempt = *report.mutable_history(static_cast<int>(index));
    attempt.set_training_seconds(0);
    if (!entry.span) continue;
    const v1::Steps::Span& span = *entry.span;
    if (entry.has_numbers && is_resume_known && resumed_at) {
      attempt.set_repeated_steps(StepsFrom(*resumed_at, span));
    } else if (index + 1 < entries.size() || EndsInFault(report)) {
      training.set_is_upper_bound(true);
    }
    attempt.set_first_step_seconds(span.first_seconds());
    attempt.set_last_step_seconds(span.last_seconds());
    attempt.set_training_seconds(KeptSeconds(span, attempt.repeated_steps()));
    training.set_seconds(training.seconds() + attempt.training_seconds());
    is_resume_known = entry.has_numbers;
    if (entry.has_numbers) {
      resumed_at = std::min(resumed_at.value_or(span.first_step()), span.first_step());
    }
  }
  if (report.seconds() > 0) {
    training.set_share(std::min(training.seconds() / report.seconds(), 1.0));
  }
}

void TimeAccount::CountLosses(const std::vector<Entry>& entries, v1::Report& report) {
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const Entry& entry = entries[index];
    v1::AttemptReport& attempt = *report.mutable_history(static_cast<int>(index));
    attempt.set_start_seconds(entry.started_at);
    const bool is_last = index + 1 == entries.size();
    if (is_last && !(report.has_training() && EndsInFault(report))) break;
    double from = entry.failed_at;
    double until = is_last ? report.seconds() : entries[index + 1].started_at;
    if (report.has_training()) {
      // An attempt without a step is lost as a whole.
      from = (entry.span ? entry.span->first_seconds() : entry.started_at) +
             attempt.training_seconds();
      if (index + 2 == entries.size() && !EndsInFault(report)) until = report.seconds();
      if (const auto next = is_last ? std::nullopt : entries[index + 1].span) {
        until = next->first_seconds();
      }
    }
    attempt.set_lost_seconds(std::max(until - from, 0.0));
  }
}

}  // namespace dslaunch
