#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/model/progress/reading.h"

namespace re2 {
class RE2;
}

namespace dslaunch {

/// --progress-pattern: a regular expression whose named groups are `step`, `total`, `rate`, `loss`
/// and any other numbers.
class ProgressPattern {
 public:
  /// Throws UsageError.
  explicit ProgressPattern(const std::string& text);

  [[nodiscard]] std::optional<Reading> Parse(std::string_view line) const;

 private:
  std::shared_ptr<const re2::RE2> pattern_;
};

}  // namespace dslaunch
