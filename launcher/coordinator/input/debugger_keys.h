#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <string>
#include <utility>

#include "dslaunch/v1/debugger.pb.h"

namespace dslaunch {

/// Ctrl-], which is ours and never reaches a debugger.
inline constexpr char kLeaveKey = '\x1d';

/// With the size of the terminal on stdin.
[[nodiscard]] inline v1::DebuggerKeys KeysWithSize(std::string typed) {
  winsize size{};
  ::ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
  v1::DebuggerKeys keys;
  keys.set_keys(std::move(typed));
  keys.set_columns(size.ws_col);
  keys.set_rows(size.ws_row);
  return keys;
}

}  // namespace dslaunch
