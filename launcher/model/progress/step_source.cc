#include "launcher/model/progress/step_source.h"

#include <absl/strings/match.h>

#include <cmath>
#include <utility>

namespace dslaunch {
namespace {

bool IsComplete(const Reading& bar) { return bar.total && bar.step >= bar.total; }

}  // namespace

StepSource::Verdict StepSource::Judge(const Reading& reading) {
  const bool is_bar = reading.source == v1::Progress::BAR;
  const bool is_sure_line = !is_bar && reading.step_doubt == 0;
  Verdict verdict = Verdict::kNewCount;
  if (chosen_) {
    verdict =
        is_bar ? JudgeBar(reading) : JudgeLine(reading, line_step_ && reading.step > line_step_);
  }
  if (verdict == Verdict::kNewCount) has_loss_ = has_risen_ = false;
  if (verdict == Verdict::kSameCount || verdict == Verdict::kNewCount) {
    has_risen_ = has_risen_ || (is_sure_line && line_step_ && reading.step > line_step_);
    has_moved_since_line_ = has_moved_since_line_ || !chosen_ || chosen_->step != reading.step;
    chosen_ = reading;
  } else if (is_bar && !reading.is_nested) {
    other_bar_ = reading;
  }
  if (is_sure_line) {
    line_step_ = reading.step;
    has_moved_since_line_ = false;
  }
  return verdict;
}

std::optional<Reading> StepSource::OnLossAlone() {
  has_loss_ = true;
  if (!chosen_ || !other_bar_ || !IsComplete(*chosen_) || IsComplete(*other_bar_)) return {};
  chosen_ = std::exchange(other_bar_, std::nullopt);  // A second training.
  return chosen_;
}

StepSource::Verdict StepSource::JudgeBar(const Reading& bar) const {
  const Reading& chosen = chosen_.value();
  if (chosen.source != v1::Progress::BAR) {
    const bool yields = chosen.source == v1::Progress::LINE && !has_risen_;
    if (yields) return Verdict::kNewCount;
    return chosen.step_doubt > 0 || !bar.loss ? Verdict::kOtherWork : Verdict::kOtherCount;
  }
  const bool is_deeper = bar.is_nested && !chosen.is_nested;
  if (bar.label == chosen.label && !is_deeper && (bar.total == chosen.total || bar.epoch)) {
    return Verdict::kSameCount;
  }
  bool is_better = false;
  if (bar.loss && chosen.loss) {
    // Of two that look alike, the shorter is validation's.
    is_better = is_deeper || (bar.is_nested == chosen.is_nested &&
                              (bar.label != chosen.label || bar.total > chosen.total ||
                               absl::StrContains(bar.label, "train")));
  } else if (bar.loss) {
    is_better = true;
  } else if (!has_loss_ && !chosen.loss) {
    // An inner bar is drawn last without its indent.
    is_better = !bar.is_nested && (IsComplete(chosen) || !IsComplete(bar));
  }
  return is_better ? Verdict::kNewCount : Verdict::kOtherWork;
}

StepSource::Verdict StepSource::JudgeLine(const Reading& line, bool has_risen) const {
  const Reading& chosen = chosen_.value();
  if (chosen.source != v1::Progress::BAR || line.source == v1::Progress::PATTERN) {
    const auto order =
        std::pair(line.source, line.step_doubt) <=> std::pair(chosen.source, chosen.step_doubt);
    if (std::is_eq(order)) return Verdict::kSameCount;
    return std::is_lt(order) ? Verdict::kNewCount : Verdict::kOtherCount;
  }
  // A bar of the same steps has their total too. One of epochs stands still between two lines.
  const auto apart = static_cast<double>(line.step.value_or(0) - chosen.step.value_or(0));
  const bool is_same = std::abs(apart) <= 1 + chosen.steps_per_second.value_or(0);
  const bool is_finer = line.step_doubt == 0 && has_risen && !has_moved_since_line_ && !is_same;
  return is_finer ? Verdict::kNewCount : Verdict::kOtherCount;
}

}  // namespace dslaunch
