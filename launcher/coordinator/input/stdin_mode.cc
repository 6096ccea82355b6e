#include "launcher/coordinator/input/stdin_mode.h"

#include <unistd.h>

#include "launcher/coordinator/input/stdin_reader.h"

namespace dslaunch {

void StdinMode::Set(bool hides, bool by_key) {
  if (!hides && !by_key) {
    Restore();
    return;
  }
  Change((hides ? ECHO | ECHONL : 0) | (by_key ? ICANON : 0), /*passes_ctrl_c=*/false);
}

void StdinMode::SetForDebugger() {
  Change(ECHO | ECHONL | ICANON | IEXTEN, /*passes_ctrl_c=*/true);
}

void StdinMode::Change(tcflag_t turned_off, bool passes_ctrl_c) {
  termios now{};
  if (IsInBackground() || ::tcgetattr(STDIN_FILENO, &now) != 0) return;
  if (!original_) original_ = now;
  termios mode = *original_;
  mode.c_lflag &= ~turned_off;
  if ((turned_off & ICANON) != 0) {
    mode.c_cc[VMIN] = 1;
    mode.c_cc[VTIME] = 0;
  }
  if (passes_ctrl_c) {
    mode.c_cc[VINTR] = CQUIT;
    mode.c_cc[VQUIT] = _POSIX_VDISABLE;
  }
  if (mode.c_lflag != now.c_lflag || mode.c_cc[VINTR] != now.c_cc[VINTR]) {
    ::tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
}

void StdinMode::Restore() {
  if (original_ && !IsInBackground()) ::tcsetattr(STDIN_FILENO, TCSANOW, &*original_);
  original_.reset();
}

}  // namespace dslaunch
