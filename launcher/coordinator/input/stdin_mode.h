#pragma once

#include <termios.h>

#include <optional>

namespace dslaunch {

/// Sets the terminal on stdin as a rank has set its own, and back. Ctrl-C and Ctrl-Z keep working.
class StdinMode {
 public:
  StdinMode() = default;
  StdinMode(const StdinMode&) = delete;
  StdinMode& operator=(const StdinMode&) = delete;
  ~StdinMode() { Restore(); }

  /// Does nothing in the background, where the terminal is not ours.
  void Set(bool hides, bool by_key);
  void Restore();

 private:
  std::optional<termios> original_;
};

}  // namespace dslaunch
