#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace dslaunch::worker {

/// True for the marks of UTF-8 and UTF-16, which Windows programs put first.
[[nodiscard]] bool HasByteOrderMark(std::span<const std::uint8_t> bytes);

/// A text file's bytes as UTF-8 without such a mark. Throws a Failure that starts with `name`.
[[nodiscard]] std::string DecodeText(std::span<const std::uint8_t> bytes, const std::string& name);

}  // namespace dslaunch::worker
