#include "launcher/model/placement/text_file.h"

#include <fmt/format.h>

#include <boost/locale/encoding_utf.hpp>
#include <cstdint>
#include <optional>

#include "launcher/base/errors.h"
#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/source.h"

namespace dslaunch {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr char kDosEndOfFile = '\x1A';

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
    // The line is not shown, as it may hold a secret.
    throw UsageError(fmt::format(
        "{}:{}: found a zero byte, so the file is not text or mixes encodings; save it as UTF-8",
        file_name, SourceText::File(file_name, text).LineOf(std::string_view(text).substr(zero))));
  }
  return text;
}

}  // namespace dslaunch
