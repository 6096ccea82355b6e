#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/base/fd.h"

namespace dslaunch {

/// A nameless temporary file, made on first use. Only Read may run beside another call.
class SpillFile {
 public:
  static constexpr std::uint64_t kMaxBytes = std::uint64_t{4} << 30;

  /// Where the bytes went, or nothing if there is no room.
  [[nodiscard]] std::optional<std::uint64_t> Append(std::string_view bytes);

  /// Fills `bytes`. Returns 0 or an errno.
  [[nodiscard]] int Read(std::uint64_t offset, std::string& bytes) const;

  void Clear();

 private:
  UniqueFd fd_;
  std::uint64_t size_ = 0;
  std::uint64_t limit_ = kMaxBytes;
};

}  // namespace dslaunch
