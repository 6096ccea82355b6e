#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/model/placement/host.h"

namespace dslaunch {

struct SshOptions {
  std::span<const std::string> user_arguments;  ///< --launcher_args, which override ours.
  bool is_hurried = false;     ///< Another try, or another way in, will follow a failure.
  bool bypass_master = false;  ///< A shared connection may be the very thing that has stalled.
};

/// The remote command is fixed, and reads the same in sh, csh and fish. It runs a script from
/// stdin, so nothing of the job passes through the login shell or shows in a process list.
[[nodiscard]] std::vector<std::string> SshCommand(const Host& host, const SshOptions& options);

/// The user, host name and port that our ssh's configuration makes of its name and user. It runs
/// ssh, briefly.
[[nodiscard]] std::string SshDestination(const Host& host,
                                         std::span<const std::string> user_arguments);

/// The script: it runs `dslaunch agent` from `program` if that is the build `build_id`, or else
/// from the node's cache, asking for a copy first if need be. It speaks in tunnel/words.h.
[[nodiscard]] std::string NodeScript(std::string_view program, std::string_view build_id);

/// What to try, or nothing, for an ssh that did not log in.
[[nodiscard]] std::string SshHint(const Host& host, std::string_view errors);

/// Whether sshd dropped the connection at once, as it does past MaxStartups.
[[nodiscard]] bool WasTurnedAway(std::string_view errors);

}  // namespace dslaunch
