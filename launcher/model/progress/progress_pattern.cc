#include "launcher/model/progress/progress_pattern.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <cmath>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/progress/fields.h"

namespace dslaunch {
namespace {

constexpr int kMostGroups = 64;

void Assign(Reading& reading, const std::string& name, double number) {
  if (name == "step") {
    reading.step = AsCount(number);
  } else if (name == "total") {
    reading.total = AsCount(number);
  } else if (name == "rate") {
    if (number > 0 && std::isfinite(number)) reading.steps_per_second = number;
  } else if (name == "loss") {
    reading.loss = number;
  } else {
    reading.values[name] = number;
    if (name == "epoch") reading.epoch = AsCount(number);
  }
}

}  // namespace

ProgressPattern::ProgressPattern(const std::string& text)
    : pattern_(std::make_shared<RE2>(text, RE2::Quiet)) {
  if (!pattern_->ok()) {
    throw UsageError(fmt::format("--progress-pattern is no regular expression in RE2's syntax: {}",
                                 pattern_->error()));
  }
  if (pattern_->NamedCapturingGroups().empty() ||
      pattern_->NumberOfCapturingGroups() > kMostGroups) {
    throw UsageError(fmt::format(
        R"(--progress-pattern needs 1 to {} named groups, as in 'it (?P<step>\d+) L (?P<loss>\S+)')",
        kMostGroups));
  }
}

std::optional<Reading> ProgressPattern::Parse(std::string_view line) const {
  std::vector<std::string_view> groups(
      static_cast<std::size_t>(pattern_->NumberOfCapturingGroups()) + 1);
  if (!pattern_->Match(line, 0, line.size(), RE2::UNANCHORED, groups.data(),
                       static_cast<int>(groups.size()))) {
    return std::nullopt;
  }
  Reading reading{.source = v1::Progress::PATTERN};
  bool has_number = false;
  for (const auto& [name, index] : pattern_->NamedCapturingGroups()) {
    std::string_view text = Trim(groups[static_cast<std::size_t>(index)]);
    if (const std::optional<double> number = TakeNumber(text)) {
      Assign(reading, name, *number);
      has_number = true;
    }
  }
  return has_number ? std::optional(std::move(reading)) : std::nullopt;
}

}  // namespace dslaunch
