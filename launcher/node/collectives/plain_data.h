#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace dslaunch {

/// The text says why.
class UnreadableDump : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A value of a pickle or of JSON. What its kind does not use is zero or empty, so a field that
/// is missing reads like an empty one.
struct Plain {
  enum class Kind : std::uint8_t { kNone, kNumber, kText, kList, kDict };

  /// None if this is no dict, or the key is not among its first 64.
  [[nodiscard]] const Plain& Field(std::string_view key) const;
  /// None past the end.
  [[nodiscard]] const Plain& Item(std::size_t index) const;

  Kind kind = Kind::kNone;
  std::int64_t number = 0;  ///< Truth is 1. A fraction is read as none.
  std::string text;
  /// A dict's keys and values take turns. A pickle may share values, and even hold itself.
  std::vector<const Plain*> items;
};

/// Owns the values of one dump. It starts as none.
class PlainData {
 public:
  static constexpr std::size_t kMostBytes = 64U << 20U;
  static constexpr std::size_t kMostValues = 2U << 20U;
  static constexpr std::size_t kDeepest = 32;

  PlainData() = default;
  PlainData(PlainData&&) noexcept = default;
  PlainData& operator=(PlainData&&) noexcept = default;
  PlainData(const PlainData&) = delete;
  PlainData& operator=(const PlainData&) = delete;
  ~PlainData() = default;

  [[nodiscard]] const Plain& Root() const;
  void SetRoot(const Plain& root) { root_ = &root; }

  /// Throws UnreadableDump past kMostValues.
  Plain& Add(Plain value);

 private:
  std::deque<Plain> values_;
  const Plain* root_ = nullptr;
};

/// Throws UnreadableDump.
[[nodiscard]] PlainData ReadJsonDump(std::string_view text);

}  // namespace dslaunch
