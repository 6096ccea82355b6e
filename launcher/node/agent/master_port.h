#pragma once

#include <cstdint>

#include "launcher/base/fd.h"

namespace dslaunch {

/// A free TCP port for MASTER_PORT, which stays free until rank 0 wants it. It lies outside
/// the range that the kernel hands out by default, and other dslaunch jobs see our claim on it.
class MasterPort {
 public:
  /// Throws std::runtime_error if there is none.
  MasterPort();

  [[nodiscard]] std::uint16_t Number() const { return number_; }

 private:
  std::uint16_t number_ = 0;
  UniqueFd claim_;
};

}  // namespace dslaunch
