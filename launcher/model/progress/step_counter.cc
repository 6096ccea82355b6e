#include "launcher/model/progress/step_counter.h"

#include <algorithm>

namespace dslaunch {
namespace {

/// Nothing if a job has printed numbers that no count could hold.
std::optional<std::int64_t> AfterEpochs(std::int64_t steps, std::int64_t epochs,
                                        std::int64_t steps_each) {
  return AsCount(static_cast<double>(steps) +
                 (static_cast<double>(epochs) * static_cast<double>(steps_each)));
}

}  // namespace

void StepCounter::Add(std::int64_t count, const Reading& reading) {
  const bool is_bar = reading.source == v1::Progress::BAR;
  const std::int64_t new_epochs = epoch_ && reading.epoch ? *reading.epoch - *epoch_ : 0;
  if (reading.is_lightning) style_ = Style::kByEpoch;
  if (!count_) {
    // A resumed run goes on with its numbers.
    const std::int64_t epochs = reading.is_lightning ? reading.epoch.value_or(0) : 0;
    before_ = AfterEpochs(0, epochs, reading.total.value_or(0)).value_or(0);
    counts_epoch_0_ = reading.epoch == 0 && !reading.is_lightning;
  } else if (new_epochs > 0 && style_ != Style::kByEpoch && count > *count_) {
    style_ = Style::kAcrossEpochs;
  } else if (new_epochs > 0 && is_bar && count == *count_ && total_ != count_) {
    return;  // The label has changed ahead of the count.
  } else if (new_epochs > 0 ? style_ != Style::kAcrossEpochs : is_bar && count < *count_) {
    // Lines that count from 0 would otherwise repeat a number. A bar shows how far it got.
    std::int64_t length = total_.value_or(*count_ + (count == 0 ? 1 : 0));
    if (is_bar && *count_ < length / 2) length = *count_;
    before_ = AfterEpochs(before_, std::max<std::int64_t>(new_epochs, 1), length).value_or(0);
    style_ = Style::kByEpoch;
  }
  count_ = count;
  total_ = reading.total;
  epoch_ = reading.epoch;
  last_epoch_ = reading.last_epoch;
  // "0/2" is the first of two, except in Lightning.
  if (last_epoch_ && counts_epoch_0_) --*last_epoch_;
}

std::optional<std::int64_t> StepCounter::Total() const {
  if (!total_ || total_ == 0) return std::nullopt;
  if (!epoch_ || style_ == Style::kAcrossEpochs) return before_ == 0 ? total_ : std::nullopt;
  if (!last_epoch_ || *last_epoch_ < *epoch_) return std::nullopt;
  if (style_ == Style::kUnknown && last_epoch_ != epoch_) return std::nullopt;
  return AfterEpochs(before_, *last_epoch_ - *epoch_ + 1, *total_);
}

}  // namespace dslaunch
