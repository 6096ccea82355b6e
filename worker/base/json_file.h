#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace dslaunch::worker {

inline constexpr int kMaxJsonDepth = 64;

/// Parses JSON as people write it: in UTF-8 or UTF-16, with comments (`//`, `/* */`, `#`) and
/// trailing commas. Throws a UsageError that gives `source`, the line and the column. A repeated
/// key is an error.
[[nodiscard]] nlohmann::json ParseLenientJson(std::string_view bytes, std::string_view source);

/// The same for a file, or a pipe, of at most `max_size` bytes.
[[nodiscard]] nlohmann::json ReadLenientJson(const std::filesystem::path& path,
                                             std::size_t max_size);

/// Parses JSON that a program wrote. Malformed or too deep, the result `is_discarded`.
[[nodiscard]] nlohmann::json ParseStrictJson(std::string_view text);

/// A whole number from 0 to `maximum`, else -1. The library's own conversion takes any number.
[[nodiscard]] std::int64_t CountIn(const nlohmann::json& value, std::int64_t maximum = INT64_MAX);

}  // namespace dslaunch::worker
