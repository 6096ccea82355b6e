#include "launcher/coordinator/input/stdin_mode.h"

#include <unistd.h>

#include "launcher/coordinator/input/stdin_reader.h"

namespace dslaunch {

void StdinMode::Set(bool hides, bool by_key) {
  if (!hides && !by_key) {
    Restore();
    return;
  }
  termios now{};
  if (IsInBackground() || ::tcgetattr(STDIN_FILENO, &now) != 0) return;
  if (!original_) original_ = now;
  termios mode = *original_;
  if (hides) mode.c_lflag &= ~tcflag_t{ECHO | ECHONL};
  if (by_key) {
    mode.c_lflag &= ~tcflag_t{ICANON};
    mode.c_cc[VMIN] = 1;
    mode.c_cc[VTIME] = 0;
  }
  if (mode.c_lflag != now.c_lflag) ::tcsetattr(STDIN_FILENO, TCSANOW, &mode);
}

void StdinMode::Restore() {
  if (original_ && !IsInBackground()) ::tcsetattr(STDIN_FILENO, TCSANOW, &*original_);
  original_.reset();
}

}  // namespace dslaunch
