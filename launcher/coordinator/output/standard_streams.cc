#include "launcher/coordinator/output/standard_streams.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "launcher/base/system.h"

namespace dslaunch {
namespace {

mode_t FileType(int fd) {
  struct stat status{};
  return ::fstat(fd, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

bool LeadsToAProcess(int fd) {
  const mode_t type = FileType(fd);
  return type == S_IFIFO || type == S_IFSOCK;
}

bool AreSameFile(int first, int second) {
  // /dev/tty is another file than the terminal that it stands for.
  unsigned first_terminal = 0;
  unsigned second_terminal = 0;
  if (::isatty(first) != 0 && ::ioctl(first, TIOCGDEV, &first_terminal) == 0 &&
      ::isatty(second) != 0 && ::ioctl(second, TIOCGDEV, &second_terminal) == 0) {
    return first_terminal == second_terminal;
  }
  struct stat a{};
  struct stat b{};
  return ::fstat(first, &a) == 0 && ::fstat(second, &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

winsize TerminalSize(int fd) {
  winsize size{};
  ::ioctl(fd, TIOCGWINSZ, &size);
  if (size.ws_row == 0) size.ws_row = 24;
  if (size.ws_col == 0) size.ws_col = 80;
  return size;
}

BarArea MeasureBarArea(int fd) {
  const winsize size = TerminalSize(fd);
  // Moving up the screen would erase the lines of whoever else writes there: the `tee` that reads
  // our other stream, or the shell if we are in the background.
  const pid_t foreground = ::tcgetpgrp(fd);
  const bool alone = !LeadsToAProcess(STDOUT_FILENO) && !LeadsToAProcess(STDERR_FILENO) &&
                     (foreground <= 0 || foreground == ::getpgrp());
  return {.rows = alone ? std::max<std::size_t>(1, size.ws_row / 2U) : 1, .columns = size.ws_col};
}

class StreamSink final : public Sink {
 public:
  explicit StreamSink(int fd) : fd_(fd), type_(FileType(fd)), is_terminal_(::isatty(fd) != 0) {}

  Result Write(const std::string& /*target*/, std::string_view bytes) override {
    if (error_ != 0) return {.taken = bytes.size(), .error = error_};
    if (const std::size_t limit = PieceLimit(bytes.size()); bytes.size() > limit) {
      // Stopping at a line's end keeps lines whole for a reader that merges two pipes.
      const std::size_t newline = bytes.rfind('\n', limit - 1);
      bytes = bytes.substr(0, newline == std::string_view::npos ? limit : newline + 1);
    }
    error_ = WriteAll(fd_, bytes);
    return {.taken = bytes.size(), .error = error_};
  }

  [[nodiscard]] int Watched() const override { return LeadsToAProcess(fd_) ? fd_ : -1; }

 private:
  /// A write returns only once it is complete, so a slow reader is given small pieces, by which
  /// it can be told from a stalled one.
  [[nodiscard]] std::size_t PieceLimit(std::size_t wanted) const {
    if (wanted <= PIPE_BUF || is_terminal_) return PIPE_BUF;
    if (type_ == S_IFSOCK) return std::size_t{8} * PIPE_BUF;
    int unread = 0;
    if (type_ != S_IFIFO || ::ioctl(fd_, FIONREAD, &unread) != 0) return wanted;
    return static_cast<std::size_t>(std::max(::fcntl(fd_, F_GETPIPE_SZ) - unread, PIPE_BUF));
  }

  int fd_;
  mode_t type_;
  bool is_terminal_;
  int error_ = 0;
};

}  // namespace

std::vector<int> DistinctStreams() {
  if (AreSameFile(STDOUT_FILENO, STDERR_FILENO)) return {STDOUT_FILENO};
  return {STDOUT_FILENO, STDERR_FILENO};
}

bool MayBeWatched(int fd) { return ::isatty(fd) != 0 || LeadsToAProcess(fd); }

std::size_t TerminalColumns(int fd) { return ::isatty(fd) != 0 ? TerminalSize(fd).ws_col : 0; }

bool IsGithubActions(const Environment& environment) {
  return Lookup(environment, "GITHUB_ACTIONS") == "true";
}

Destination DescribeDestination(int fd, const Environment& environment) {
  Destination destination{.github_actions = IsGithubActions(environment)};
  if (::isatty(fd) != 0 && Lookup(environment, "TERM") != "dumb") {
    destination.bar_area = [fd] { return MeasureBarArea(fd); };
    destination.colour = !Lookup(environment, "NO_COLOR");
  }
  return destination;
}

std::unique_ptr<Sink> MakeStreamSink(int fd) { return std::make_unique<StreamSink>(fd); }

}  // namespace dslaunch
