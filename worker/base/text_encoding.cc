#include "worker/base/text_encoding.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "worker/base/errors.h"

namespace dslaunch::worker {

std::string LowerCase(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return text;
}

bool HasByteOrderMark(std::string_view bytes) {
  return bytes.starts_with("\xEF\xBB\xBF") || bytes.starts_with("\xFF\xFE") ||
         bytes.starts_with("\xFE\xFF");
}

std::string ToUtf8(std::string_view bytes, std::string_view source) {
  if (!HasByteOrderMark(bytes)) return std::string(bytes);
  if (bytes.front() == '\xEF') return std::string(bytes.substr(3));

  const std::string damaged = fmt::format("{} is not valid UTF-16: save it as UTF-8", source);
  if (bytes.size() % 2 != 0) throw UsageError(damaged);
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), bytes.size());
  if (units.front() != u'\uFEFF') ::swab(bytes.data(), units.data(), std::ssize(bytes));
  try {
    return std::filesystem::path(units.erase(0, 1)).string();  // the standard library's converter
  } catch (const std::filesystem::filesystem_error&) {
    throw UsageError(damaged);
  }
}

}  // namespace dslaunch::worker
