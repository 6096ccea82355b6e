#include "launcher/coordinator/output/safe_text.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <utf8_validity.h>

#include <algorithm>
#include <bit>

namespace dslaunch {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

bool IsControl(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }

}  // namespace

bool IsUtf8(std::string_view bytes) { return utf8_range::IsStructurallyValid(bytes); }

std::string ToUtf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const std::size_t valid = utf8_range::SpanStructurallyValid(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += kReplacement;
    bytes.remove_prefix(valid + 1);
  }
}

std::size_t CutCharacterSize(std::string_view bytes) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(3, bytes.size()); ++size) {
    // A lead byte has as many leading ones as its character has bytes; the others have one.
    const auto ones = static_cast<std::size_t>(
        std::countl_one(static_cast<unsigned char>(bytes[bytes.size() - size])));
    if (ones != 1) return ones > size && ones <= 4 ? size : 0;
  }
  return 0;
}

std::string Clip(std::string_view text, std::size_t limit) {
  if (text.size() <= limit) return std::string(text);
  text = text.substr(0, limit);
  text.remove_suffix(CutCharacterSize(text));
  return std::string(text) + "...";
}

std::size_t ControlSequenceSize(std::string_view bytes) {
  if (!bytes.starts_with("\x1b[")) return 0;
  std::size_t size = 2;
  while (size < bytes.size() && bytes[size] >= ' ' && bytes[size] <= '?') ++size;
  return size < bytes.size() && bytes[size] >= '@' && bytes[size] <= '~' ? size + 1 : 0;
}

std::string Printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    if (const std::size_t sequence = ControlSequenceSize(bytes)) {
      bytes.remove_prefix(sequence);
      continue;
    }
    // Some terminals obey U+0080 to U+009F too.
    const bool is_wide_control = bytes >= "\xC2\x80" && bytes < "\xC2\xA0";
    if (is_wide_control) bytes.remove_prefix(1);
    const char c = bytes.front();
    if (is_wide_control || (IsControl(c) && c != '\t' && c != '\n')) {
      text += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
      text += c;
    }
    bytes.remove_prefix(1);
  }
  return ToUtf8(text);
}

std::string EscapeXml(std::string_view bytes) {
  return absl::StrReplaceAll(Printable(bytes), {{"&", "&amp;"},
                                                {"<", "&lt;"},
                                                {">", "&gt;"},
                                                {"\"", "&quot;"},
                                                // U+FFFE and U+FFFF are UTF-8, but not XML.
                                                {"\xEF\xBF\xBE", kReplacement},
                                                {"\xEF\xBF\xBF", kReplacement}});
}

std::string DefuseWorkflowCommands(std::string_view printable) {
  std::string text;
  // The runner skips any Unicode space before "::", so only visible ASCII counts as a start.
  bool line_has_begun = false;
  for (std::size_t i = 0; i < printable.size(); ++i) {
    const char c = printable[i];
    if (!line_has_begun && printable.substr(i).starts_with("::")) text += '\\';
    if (c == '[' && text.ends_with("##")) text += '\\';
    text += c;
    line_has_begun = c != '\n' && (line_has_begun || (c > ' ' && c <= '~'));
  }
  return text;
}

}  // namespace dslaunch
