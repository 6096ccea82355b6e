#pragma once

#include <sys/types.h>

#include <set>
#include <vector>

#include "launcher/base/types.h"

// A subreaper adopts its orphaned descendants, so even one that called setsid stays below it.
namespace dslaunch {

void BecomeSubreaper();

/// Signals each descendant once, but for the `spared`. Those in `groups` are signalled by group,
/// which also reaches a child that is being born.
void SignalDescendants(int signal, const std::vector<pid_t>& groups = {},
                       const std::set<pid_t>& spared = {});

/// Kills and reaps every descendant, and blocks until there is none.
void KillDescendantsAndWait();

/// The same, but for no longer than `patience`, and not at all for `unawaited`.
void KillDescendantsWithin(Duration patience, pid_t unawaited);

/// Ends every descendant but the `spared` children and their own: SIGTERM, then SIGKILL after
/// `grace`. Blocks until they are gone, or have outlived that too.
void EndDescendantsExcept(const std::vector<pid_t>& spared, Duration grace);

}  // namespace dslaunch
