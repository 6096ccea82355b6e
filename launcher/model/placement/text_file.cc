#include "launcher/model/placement/text_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <boost/locale/encoding_utf.hpp>
#include <cstring>
#include <optional>

#include "launcher/base/errors.h"
#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/source.h"

namespace dslaunch {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr char kDosEndOfFile = '\x1A';

std::optional<std::string> Utf16ToUtf8(std::string_view bytes) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), bytes.size());
  if (units.front() != u'\uFEFF') ::swab(bytes.data(), units.data(), std::ssize(bytes));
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
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    converted = Utf16ToUtf8(bytes);
    if (!converted) {
      throw UsageError(fmt::format(
          "{}: the file starts like UTF-16 but is damaged or cut short; save it again as UTF-8",
          file_name));
    }
    bytes = *converted;
  }
  std::string text = NormalizeLines(bytes);
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    // The line is not shown, as it may hold a secret.
    throw UsageError(fmt::format(
        "{}:{}: found a zero byte, so the file is neither UTF-8 nor UTF-16 with a byte-order "
        "mark; save it as UTF-8",
        file_name, SourceText::File(file_name, text).LineOf(std::string_view(text).substr(zero))));
  }
  return text;
}

}  // namespace dslaunch
