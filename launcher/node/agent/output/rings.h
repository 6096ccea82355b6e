#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "launcher/base/fd.h"
#include "launcher/base/types.h"
#include "launcher/client/preload/ring.h"

namespace dslaunch {

/// The agent's side of one ring. It trusts nothing that it finds there.
class RingReader {
 public:
  explicit RingReader(Ring& ring) : ring_(&ring) {}

  /// Call after each read of the pipe.
  void OpenIfWanted();

  /// While it is, nothing announces new lines, so they have to be looked for.
  [[nodiscard]] bool IsOpen() const { return is_open_; }
  [[nodiscard]] Duration TimeToNextLook() const;

  /// Appends all that it holds, and closes it if it has long held nothing.
  void TakeInto(std::string& bytes);

 private:
  Ring* ring_;
  bool is_open_ = false;
  std::uint32_t read_ = 0;
  Clock::time_point last_used_;
};

/// The rings of one attempt's ranks. Only those that are used take memory.
class Rings {
 public:
  /// There are none where the system refuses the memory.
  explicit Rings(std::size_t count);
  Rings(const Rings&) = delete;
  Rings& operator=(const Rings&) = delete;
  ~Rings();

  /// The value of kRingVariable.
  [[nodiscard]] std::string NameOf(std::size_t index) const;
  [[nodiscard]] std::optional<RingReader> ReaderOf(std::size_t index) const;

 private:
  UniqueFd file_;
  std::span<Ring> rings_;
};

}  // namespace dslaunch
