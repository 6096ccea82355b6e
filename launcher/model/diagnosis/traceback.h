#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace dslaunch {

/// An exception in a rank's output: Python's traceback, or C++'s "terminate called".
struct Traceback {
  std::size_t first_line = 0;  ///< Of the whole chain.
  /// The chain's first exception, such as "ValueError: bad", which the later ones only react to.
  std::string exception;
  std::string details;          ///< That line and the rest of its message.
  std::size_t lines_after = 0;  ///< Since the last exception was named, stack frames aside.
  /// False if the program may have handled it, and only logged it.
  bool is_surely_uncaught = false;
};

/// The last one, unless so much follows it that the rank evidently lived on.
[[nodiscard]] std::optional<Traceback> FindTraceback(std::span<const std::string> lines);

}  // namespace dslaunch
