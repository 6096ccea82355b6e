#pragma once

#include <termios.h>

#include <optional>

namespace dslaunch {

/// Sets the terminal on stdin as a rank has set its own, and back. Ctrl-Z keeps working.
class StdinMode {
 public:
  StdinMode() = default;
  StdinMode(const StdinMode&) = delete;
  StdinMode& operator=(const StdinMode&) = delete;
  ~StdinMode() { Restore(); }

  /// Does nothing in the background, where the terminal is not ours.
  void Set(bool hides, bool by_key);
  /// Passes on each key unseen, Ctrl-C too, whose part Ctrl-\ takes.
  void SetForDebugger();
  void Restore();

 private:
  void Change(tcflag_t turned_off, bool passes_ctrl_c);

  std::optional<termios> original_;
};

}  // namespace dslaunch
