#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string_view>
#include <vector>

#include "launcher/base/proc.h"
#include "launcher/base/types.h"
#include "launcher/node/inspect/stack_text.h"

// A process offers its own stack by catching SIGURG and making the file stack-v1-PID in the folder
// that DSLAUNCH_STACK_DIR names. On the signal it appends either the text of Python's fault
// handler, or return addresses in hex, one a line, and then the line "end". SIGURG does nothing by
// default, so it is harmless even if the handler has just gone.
namespace dslaunch {

inline constexpr std::string_view kStackFolderVariable = "DSLAUNCH_STACK_DIR";

[[nodiscard]] bool HasStackHandler(const std::filesystem::path& folder, pid_t pid);

/// Waits for the answer. A stopped process must be let run for that moment, and is stopped again.
/// Throws std::runtime_error if none comes.
[[nodiscard]] Frames AskStackHandler(const std::filesystem::path& folder, pid_t pid,
                                     const std::vector<Mapping>& mappings, bool is_stopped);

}  // namespace dslaunch
