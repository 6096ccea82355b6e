#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace dslaunch::worker {

[[nodiscard]] inline std::string_view AsText(std::span<const std::uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

[[nodiscard]] inline std::span<const std::uint8_t> AsBytes(std::string_view text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

/// Of ASCII letters.
[[nodiscard]] std::string LowerCase(std::string text);

/// True for the marks of UTF-8 and UTF-16, which Windows programs put first.
[[nodiscard]] bool HasByteOrderMark(std::string_view bytes);

/// A text file's bytes as UTF-8 without such a mark. Throws a UsageError that starts with `source`.
[[nodiscard]] std::string ToUtf8(std::string_view bytes, std::string_view source);

}  // namespace dslaunch::worker
