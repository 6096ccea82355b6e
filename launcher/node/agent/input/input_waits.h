#pragma once

#include <sys/types.h>

#include <string>

namespace dslaunch {

/// What /proc calls the pipe or terminal behind a descriptor of ours.
[[nodiscard]] std::string NameInProc(int fd);

/// Whether `pid` or a descendant sleeps in a read, select, poll or epoll of the file with that
/// name. Without `in_any_thread`, only main threads and their children count. It may block for as
/// long as one of them is stuck in the kernel.
[[nodiscard]] bool WaitsToRead(pid_t pid, const std::string& name, bool in_any_thread);

}  // namespace dslaunch
