#include "launcher/model/progress/fields.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <memory>

namespace dslaunch {
namespace {

void SkipAny(std::string_view& text, std::string_view letters) {
  text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
}

bool StartsWithThousands(std::string_view text) {
  const auto digits = std::min(text.find_first_not_of("0123456789", 1), text.size());
  return text.starts_with(',') && digits == 4;
}

bool IsInWord(unsigned char letter) {
  return absl::ascii_isalnum(letter) || letter == '_' || letter == '/' || letter == '.';
}

/// Leaves `rest` alone unless a number follows.
void TakeValue(std::string_view& rest, Field& field) {
  std::string_view text = rest;
  SkipAny(text, "'\"");
  field.has_sign = absl::ConsumePrefix(&text, "=") || absl::ConsumePrefix(&text, ":");
  if (!field.has_sign) absl::ConsumePrefix(&text, " = ");
  SkipAny(text, " \t'\"[");
  absl::ConsumePrefix(&text, "tensor(");
  field.number = TakeNumber(text);
  if (!field.number) return;
  rest = text;
  SkipAny(text, " ");
  if (!absl::ConsumePrefix(&text, "/") && !absl::ConsumePrefix(&text, "of ")) return;
  SkipAny(text, " ");
  field.out_of = TakeNumber(text);
  if (field.out_of) rest = text;
}

}  // namespace

std::optional<double> TakeNumber(std::string_view& text) {
  double number = 0;
  const char* begin = std::to_address(text.begin());
  const auto [stop, error] = std::from_chars(begin, std::to_address(text.end()), number);
  if (error != std::errc{}) return std::nullopt;
  const auto length = static_cast<std::size_t>(stop - begin);
  std::string_view rest = text.substr(length);
  const bool may_have_groups =
      length <= 3 && std::ranges::all_of(text.substr(0, length), absl::ascii_isdigit);
  while (may_have_groups && StartsWithThousands(rest)) {
    for (const char digit : rest.substr(1, 3)) number = (number * 10) + (digit - '0');
    rest.remove_prefix(4);
  }
  if (!rest.empty() && absl::ascii_isalpha(static_cast<unsigned char>(rest.front()))) {
    return std::nullopt;
  }
  text = rest;
  return number;
}

std::vector<Field> SplitFields(std::string_view text) {
  std::vector<Field> fields;
  std::string_view before;
  while (true) {
    const std::string_view gap(text.begin(), std::ranges::find_if(text, absl::ascii_isalpha));
    text.remove_prefix(gap.size());
    if (text.empty()) return fields;
    Field& field = fields.emplace_back();
    field.word = {text.begin(), std::ranges::find_if_not(text, IsInWord)};
    if (gap.find_first_not_of(' ') == std::string_view::npos) field.word_before = before;
    text.remove_prefix(field.word.size());
    TakeValue(text, field);
    before = field.number ? "" : field.word;
  }
}

}  // namespace dslaunch
