#include "launcher/model/placement/source.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>

#include "launcher/base/errors.h"
#include "launcher/base/redaction.h"

namespace dslaunch {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kShownBytes = 80;

/// One printable ASCII character for each character, so that a caret lines up on any terminal.
std::string AsAscii(std::string_view text) {
  std::string shown;
  bool in_sequence = false;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (in_sequence && (byte & 0xC0U) == 0x80U) continue;
    in_sequence = byte >= 0xC0U;
    if (c == '\t') {
      shown += ' ';
    } else {
      shown += byte >= ' ' && byte <= '~' ? c : '?';
    }
  }
  return shown;
}

std::string Head(std::string_view text) {
  return AsAscii(text.substr(0, kShownBytes)) + (text.size() > kShownBytes ? "..." : "");
}

std::string Tail(std::string_view text) {
  if (text.size() <= kShownBytes) return AsAscii(text);
  return "..." + AsAscii(text.substr(text.size() - kShownBytes));
}

}  // namespace

// A secret that has been cut short could no longer be recognised.
std::string Quoted(std::string_view text) { return '"' + Head(Redact(text)) + '"'; }

std::string LowerCase(std::string_view text) { return absl::AsciiStrToLower(text); }

std::size_t SpaceAt(std::string_view text) {
  if (text.empty() || (text.front() > ' ' && text.front() <= '~')) return 0;
  for (const std::string_view space : {" "sv, "\t"sv, "\v"sv, "\f"sv, "\xC2\xA0"sv,
                                       "\xE2\x80\x8B"sv, "\xE2\x80\xAF"sv, "\xE3\x80\x80"sv}) {
    if (text.starts_with(space)) return space.size();
  }
  return 0;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  if (text.empty()) return {text};  // Abseil finds no piece in a view that has no address.
  return absl::StrSplit(text, separator);
}

std::size_t SourceText::OffsetOf(std::string_view at) const {
  return std::min(static_cast<std::size_t>(at.data() - text_.data()), text_.size());
}

std::size_t SourceText::LineOf(std::string_view at) const {
  return 1 + static_cast<std::size_t>(std::ranges::count(text_.substr(0, OffsetOf(at)), '\n'));
}

void SourceText::Fail(std::string_view at, std::string_view message) const {
  Throw(at, message, true);
}

void SourceText::FailHidingRest(std::string_view at, std::string_view message) const {
  Throw(at, message, false);
}

void SourceText::Throw(std::string_view at, std::string_view message, bool show_rest) const {
  std::string_view before = text_.substr(0, OffsetOf(at));
  std::string_view after = text_.substr(before.size());
  before.remove_prefix(before.rfind('\n') + 1);  // npos + 1 is 0.
  after = after.substr(0, after.find('\n'));

  const std::string left = Tail(before);
  const std::string right = show_rest || after.empty() ? Head(after) : "...";
  const std::string line = is_file_ ? fmt::format(":{}", LineOf(at)) : "";
  throw UsageError(fmt::format("{}{}: {}\n  {}{}\n  {}^", origin_, line, message, left, right,
                               std::string(left.size(), ' ')));
}

}  // namespace dslaunch
