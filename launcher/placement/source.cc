#include "launcher/placement/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <optional>

#include "launcher/base/errors.h"
#include "launcher/placement/limits.h"

namespace dslaunch {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr char kDosEndOfFile = '\x1A';
constexpr std::size_t kShownBytes = 80;

struct WideEncoding {
  std::size_t unit_bytes;
  bool big_endian;
};

std::optional<WideEncoding> DetectWideEncoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return WideEncoding{4, false};
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return WideEncoding{4, true};
  if (bytes.starts_with("\xFF\xFE")) return WideEncoding{2, false};
  if (bytes.starts_with("\xFE\xFF")) return WideEncoding{2, true};
  // Without a mark, UTF-16 shows in the zero half of the first character, which is ASCII.
  if (bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0')) {
    return WideEncoding{2, bytes[0] == '\0'};
  }
  return std::nullopt;
}

template <typename Unit>
std::optional<std::string> ToUtf8(std::string_view bytes, bool big_endian) {
  if (bytes.size() % sizeof(Unit) != 0) return std::nullopt;
  std::basic_string<Unit> units(bytes.size() / sizeof(Unit), 0);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const std::size_t place = big_endian ? sizeof(Unit) - 1 - (i % sizeof(Unit)) : i % sizeof(Unit);
    units[i / sizeof(Unit)] |=
        static_cast<Unit>(std::uint32_t{static_cast<unsigned char>(bytes[i])} << (8 * place));
  }
  try {
    return boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    return std::nullopt;
  }
}

std::string NormalizeLines(std::string_view rest) {
  std::string text;
  text.reserve(rest.size());
  while (!rest.empty()) {
    // Files joined with cat have marks on later lines too.
    if ((text.empty() || text.back() == '\n') && rest.starts_with(kByteOrderMark)) {
      rest.remove_prefix(kByteOrderMark.size());
      continue;
    }
    text += rest.front() == '\r' ? '\n' : rest.front();
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
  if (text.ends_with(kDosEndOfFile)) text.pop_back();
  return text;
}

/// One printable ASCII character for each character, so that a caret lines up on any terminal.
std::string Printable(std::string_view text) {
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
  return Printable(text.substr(0, kShownBytes)) + (text.size() > kShownBytes ? "..." : "");
}

std::string Tail(std::string_view text) {
  if (text.size() <= kShownBytes) return Printable(text);
  return "..." + Printable(text.substr(text.size() - kShownBytes));
}

}  // namespace

std::string DecodeText(std::string_view bytes, std::string_view file_name) {
  if (bytes.size() > kMaxFileBytes) {
    throw UsageError(fmt::format("{}: the file is larger than the limit of {} MiB", file_name,
                                 kMaxFileBytes >> 20U));
  }
  std::optional<std::string> converted;
  if (const auto wide = DetectWideEncoding(bytes)) {
    converted = wide->unit_bytes == 2 ? ToUtf8<char16_t>(bytes, wide->big_endian)
                                      : ToUtf8<char32_t>(bytes, wide->big_endian);
    if (!converted) {
      throw UsageError(
          fmt::format("{}: the file starts like UTF-{} but is damaged or cut short; "
                      "save it again as UTF-8",
                      file_name, wide->unit_bytes * 8));
    }
    bytes = *converted;
  }
  std::string text = NormalizeLines(bytes);
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    SourceText::File(file_name, text)
        .FailHidingRest(std::string_view(text).substr(zero),
                        "found a zero byte, so the file is not text or mixes encodings; "
                        "save it as UTF-8");
  }
  return text;
}

std::string Quoted(std::string_view text) { return '"' + Head(text) + '"'; }

std::string LowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::size_t SpaceAt(std::string_view text) {
  if (text.empty() || (text.front() > ' ' && text.front() <= '~')) return 0;
  for (const std::string_view space : {" "sv, "\t"sv, "\v"sv, "\f"sv, "\xC2\xA0"sv,
                                       "\xE2\x80\x8B"sv, "\xE2\x80\xAF"sv, "\xE3\x80\x80"sv}) {
    if (text.starts_with(space)) return space.size();
  }
  return 0;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (true) {
    const std::size_t end = text.find(separator);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::size_t SourceText::OffsetOf(std::string_view at) const {
  // Trim gives a view with no address for blank text.
  if (at.data() == nullptr) return text_.size();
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
