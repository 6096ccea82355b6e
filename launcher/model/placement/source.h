#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace dslaunch {

inline constexpr auto kNowhere = std::string_view::npos;

/// The user's text in double quotes, shortened, with what a terminal would act on made harmless.
[[nodiscard]] std::string Quoted(std::string_view text);

[[nodiscard]] std::string LowerCase(std::string_view text);

/// The bytes in the blank character that `text` starts with, or 0. Counts the no-break and
/// zero-width spaces that come with text pasted from a web page, and not the line end.
[[nodiscard]] std::size_t SpaceAt(std::string_view text);

/// Every piece, empty ones too, as a view into `text`.
[[nodiscard]] std::vector<std::string_view> Split(std::string_view text, char separator);

/// Text being parsed. Parsers pass views into it around, and a view's address is its position.
class SourceText {
 public:
  [[nodiscard]] static SourceText File(std::string_view name, std::string_view text) {
    return {name, text, true};
  }
  /// The value of a flag or a variable, which has no line numbers.
  [[nodiscard]] static SourceText Value(std::string_view origin, std::string_view text) {
    return {origin, text, false};
  }

  /// Counts from 1.
  [[nodiscard]] std::size_t LineOf(std::string_view at) const;

  /// Throws UsageError: the origin, the message, the line and a caret under the start of `at`.
  [[noreturn]] void Fail(std::string_view at, std::string_view message) const;

  /// The same, but the line is shown only up to the caret, because a secret may follow.
  [[noreturn]] void FailHidingRest(std::string_view at, std::string_view message) const;

 private:
  SourceText(std::string_view origin, std::string_view text, bool is_file)
      : origin_(origin), text_(text), is_file_(is_file) {}

  [[nodiscard]] std::size_t OffsetOf(std::string_view at) const;
  [[noreturn]] void Throw(std::string_view at, std::string_view message, bool show_rest) const;

  std::string_view origin_;
  std::string_view text_;
  bool is_file_;
};

}  // namespace dslaunch
