#include "worker/base/text_encoding.h"

#include <fmt/format.h>

#include <cstddef>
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

  const std::size_t low = bytes.front() == '\xFF' ? 0 : 1;
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes.at(at)); };
  try {
    std::u16string units;
    for (std::size_t at = 2; at < bytes.size(); at += 2) {
      units += static_cast<char16_t>(byte(at + low) + (256 * byte(at + 1 - low)));
    }
    return std::filesystem::path(units).string();  // the standard library's one converter
  } catch (const std::exception&) {
    throw UsageError(fmt::format("{} is not valid UTF-16: save it as UTF-8", source));
  }
}

}  // namespace dslaunch::worker
