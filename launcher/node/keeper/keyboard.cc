#include "launcher/node/keeper/keyboard.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <utility>

namespace dslaunch {

std::optional<Pipe> OpenKeyboard() {
  UniqueFd master(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!master || ::unlockpt(master.Get()) != 0) return std::nullopt;
  UniqueFd slave(::ioctl(master.Get(), TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_CLOEXEC));
  termios mode{};
  if (!slave || ::tcgetattr(slave.Get(), &mode) != 0) return std::nullopt;
  mode.c_lflag |= EXTPROC;
  if (::tcsetattr(slave.Get(), TCSANOW, &mode) != 0) return std::nullopt;
  return Pipe{.read = std::move(slave), .write = std::move(master)};
}

Keyboard::Keyboard(UniqueFd master)
    : master_(std::move(master)),
      slave_(::ioctl(master_.Get(), TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_CLOEXEC | O_NONBLOCK)) {
  SetNonBlocking(master_.Get());
}

void Keyboard::Type(std::string_view bytes) {
  if (bytes.empty()) typed_ += static_cast<char>(CEOF);
  typed_ += bytes;
}

Keyboard::State Keyboard::Look() {
  termios mode{};
  if (::tcgetattr(slave_.Get(), &mode) != 0) return {};
  State state{.hides = (mode.c_lflag & ECHO) == 0, .by_key = (mode.c_lflag & ICANON) == 0};
  if (typed_.empty()) {
    // A blocked reader holds the terminal's lock, so even a read of nothing then fails.
    char nothing = 0;
    state.is_being_read = ::read(slave_.Get(), &nothing, 0) < 0 && errno == EAGAIN;
  } else if (pollfd unread{.fd = slave_.Get(), .events = POLLIN}; ::poll(&unread, 1, 0) == 0) {
    // Under EXTPROC a read takes all that there is, and Ctrl-D ends the input only by itself.
    std::size_t size = typed_.size();
    if (!state.by_key) {
      size = typed_.front() == CEOF
                 ? 1
                 : std::min({size, typed_.find(CEOF), std::min(typed_.find('\n'), size) + 1});
    }
    const ssize_t put = ::write(master_.Get(), typed_.data(), size);
    if (put > 0) typed_.erase(0, static_cast<std::size_t>(put));
  }
  return state;
}

}  // namespace dslaunch
