#pragma once

#include <optional>
#include <string>
#include <string_view>

// --detach. The command that the user typed, the caller, stays until the job is under way, so that
// a job that cannot start fails there as any other would.

namespace dslaunch {

/// Forks, so the process must have one thread, with SIGINT and SIGTERM blocked. The caller gets its
/// exit status. The launcher gets nothing, and has left the terminal, the session and every
/// inherited descriptor.
[[nodiscard]] std::optional<int> Detach(const std::string& job_id);

/// Shows the launcher's words on the caller's stderr, if a caller still waits. Safe on any thread.
void TellCaller(std::string_view text);

/// Has a caller that still waits print the id and exit 0.
void ReleaseCaller(std::string_view job_id);

}  // namespace dslaunch
