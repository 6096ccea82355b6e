#pragma once

#include <string_view>

// The library that LD_PRELOAD puts into a rank's programs. It acts on the output only of those
// whose stdout is still the one that the rank was given.
namespace dslaunch {

/// Names that pipe or terminal, as DEVICE:INODE.
inline constexpr const char* kStdoutVariable = "DSLAUNCH_STDOUT";

/// Where the agent serves debuggers. Empty if nobody could answer one.
inline constexpr const char* kDebuggerVariable = "DSLAUNCH_DEBUGGER_SOCKET";

/// What a Python is to do for restarts; see restart/_dslaunch_agent.py.
inline constexpr const char* kRestartVariable = "DSLAUNCH_PYTHON";

/// The library's file.
[[nodiscard]] std::string_view PreloadImage();

}  // namespace dslaunch
