#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace dslaunch {

/// A word of a line and the number after it, if any: `loss=0.5`, `'loss': '0.5'`, `step [3/10]`.
struct Field {
  std::string_view word;
  std::string_view word_before;  ///< Empty unless only blanks stand between the two.
  std::optional<double> number;
  std::optional<double> out_of;
  bool has_sign = false;  ///< = or : joins the word to the number.
};

/// `text` is in lower case.
[[nodiscard]] std::vector<Field> SplitFields(std::string_view text);

/// Removes a number from the start of `text`. Takes nan, inf and 1,000, but not `5ms` or `info`.
[[nodiscard]] std::optional<double> TakeNumber(std::string_view& text);

}  // namespace dslaunch
