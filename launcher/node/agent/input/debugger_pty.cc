#include "launcher/node/agent/input/debugger_pty.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <utility>

namespace dslaunch {
namespace {

/// More than a pty holds.
constexpr std::size_t kMostScreenAtOnce = 128U << 10U;
constexpr Duration kRoomInterval{20};

}  // namespace

DebuggerPty::DebuggerPty(boost::asio::io_context& io, UniqueFd master, pid_t pid, Events events)
    : master_(io, std::move(master)), pid_(pid), events_(std::move(events)), next_read_(io) {
  if (termios mode{}; ::tcgetattr(master_.Get(), &mode) == 0) {
    mode.c_iflag |= IUTF8;
    ::tcsetattr(master_.Get(), TCSANOW, &mode);
  }
  master_.WhenReadable([this] { ReadOn(); });
}

void DebuggerPty::Type(std::string_view keys, bool takes_ctrl_c) {
  const std::size_t ctrl_c = keys.rfind(CINTR);
  if (ctrl_c != std::string_view::npos) {
    // As on any terminal, it discards what was typed ahead. The pty must not see it: the kernel
    // might act on it late, and discard the program's answer to the signal too.
    unwritten_.clear();
    keys.remove_prefix(ctrl_c + 1);
    const UniqueFd theirs(::ioctl(master_.Get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
    ::tcflush(theirs.Get(), TCIFLUSH);
  }
  unwritten_ += keys;
  WriteOn();
  if (ctrl_c != std::string_view::npos && takes_ctrl_c) Signal(SIGINT);
}

void DebuggerPty::Resize(std::uint32_t columns, std::uint32_t rows) {
  const winsize size{.ws_row = static_cast<std::uint16_t>(rows),
                     .ws_col = static_cast<std::uint16_t>(columns)};
  winsize before{};
  ::ioctl(master_.Get(), TIOCGWINSZ, &before);
  if (columns == 0 || (before.ws_col == size.ws_col && before.ws_row == size.ws_row)) return;
  ::ioctl(master_.Get(), TIOCSWINSZ, &size);
  Signal(SIGWINCH);
}

bool DebuggerPty::ReadSome() {
  std::string screen;
  std::array<char, PIPE_BUF> block{};
  ssize_t got = 0;
  while (screen.size() < kMostScreenAtOnce &&
         (got = ::read(master_.Get(), block.data(), block.size())) > 0) {
    screen.append(block.data(), static_cast<std::size_t>(got));
  }
  const bool is_open = got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
  if (!screen.empty()) events_.on_screen(std::move(screen));
  return is_open;
}

void DebuggerPty::ReadOn() {
  if (!events_.has_room()) {
    next_read_.StartAfter(kRoomInterval, [this] { ReadOn(); });
  } else if (ReadSome()) {
    master_.WhenReadable([this] { ReadOn(); });
  }
}

void DebuggerPty::WriteOn() {
  if (unwritten_.empty()) return;
  const ssize_t put = ::write(master_.Get(), unwritten_.data(), unwritten_.size());
  if (put < 0 && errno != EAGAIN && errno != EINTR) unwritten_.clear();
  if (put > 0) unwritten_.erase(0, static_cast<std::size_t>(put));
  if (!unwritten_.empty()) master_.WhenWritable([this] { WriteOn(); });
}

void DebuggerPty::Signal(int signal) const {
  if (pid_ > 0) ::kill(pid_, signal);
}

}  // namespace dslaunch
