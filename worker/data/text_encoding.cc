#include "worker/data/text_encoding.h"

#include <iconv.h>

#include <string_view>

#include "worker/base/errors.h"

namespace dslaunch::worker {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

std::string_view AsCharacters(std::span<const std::uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

bool IsUtf16(std::string_view text) {
  return text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
}

}  // namespace

bool HasByteOrderMark(std::span<const std::uint8_t> bytes) {
  return AsCharacters(bytes).starts_with(kUtf8Mark) || IsUtf16(AsCharacters(bytes));
}

std::string DecodeText(std::span<const std::uint8_t> bytes, const std::string& name) {
  const std::string_view input = AsCharacters(bytes);
  if (input.starts_with(kUtf8Mark)) return std::string(input.substr(kUtf8Mark.size()));
  if (!IsUtf16(input)) return std::string(input);
  std::string output(input.size() * 3 / 2, '\0');
  char* from = const_cast<char*>(input.data());  // iconv only reads it
  char* to = output.data();
  std::size_t from_left = input.size();
  std::size_t to_left = output.size();
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    ::iconv(converter, &from, &from_left, &to, &to_left);
    ::iconv_close(converter);
  }
  if (from_left != 0) throw Failure(name + " cannot be read as UTF-16; save it as UTF-8");
  output.resize(output.size() - to_left);
  return output;
}

}  // namespace dslaunch::worker
