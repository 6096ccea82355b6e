#pragma once

#include <memory>
#include <string>

#include "launcher/coordinator/reach/reach.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {

/// The user's key, or null under --insecure. Throws UsageError, with the fix.
[[nodiscard]] SharedCredential LoadJoinCredential(const JobDescription& job);

/// Where the nodes that meet at `host` listen: on loopback if it is that, else everywhere (empty).
[[nodiscard]] std::string ListenAddress(const std::string& host);

/// What the nodes of a joined job call it before they have met.
[[nodiscard]] std::string JoinName(const JobDescription& job);

/// Listens for the other nodes if this is the one that they all come to; else returns null. Throws
/// ListenError if it must be that node and cannot listen.
[[nodiscard]] std::unique_ptr<Reach> HostJoiningNodes(const ReachContext& context,
                                                      SharedCredential credential);

}  // namespace dslaunch
