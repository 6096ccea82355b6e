#pragma once

#include "launcher/base/event_loop.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {

/// Takes part in a job that another node coordinates, and returns the job's exit status. This
/// process is the node's agent, with a console of its own. It must still have one thread.
[[nodiscard]] int RunJoinedNode(EventLoop& loop, const JobDescription& job,
                                const SharedCredential& credential);

}  // namespace dslaunch
