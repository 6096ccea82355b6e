#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "launcher/base/fd.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"

namespace dslaunch {

/// Our end of a debugger's terminal. It is nobody's controlling one, so the signals that a terminal
/// gives are sent from here.
class DebuggerPty {
 public:
  struct Events {
    std::function<bool()> has_room;
    std::function<void(std::string)> on_screen;
  };

  DebuggerPty(boost::asio::io_context& io, UniqueFd master, pid_t pid, Events events);

  void Type(std::string_view keys, bool takes_ctrl_c);
  void Resize(std::uint32_t columns, std::uint32_t rows);

  /// Passes on what has been written so far, with or without room.
  void CatchUp() { static_cast<void>(ReadSome()); }

 private:
  /// False once the other end is closed.
  [[nodiscard]] bool ReadSome();
  void ReadOn();
  void WriteOn();
  void Signal(int signal) const;

  WatchedFd master_;
  pid_t pid_;
  Events events_;
  Timer next_read_;
  std::string unwritten_;
};

}  // namespace dslaunch
