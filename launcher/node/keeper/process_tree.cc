#include "launcher/node/keeper/process_tree.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <iterator>
#include <thread>
#include <unordered_set>

#include "launcher/base/process_stat.h"

namespace dslaunch {

void BecomeSubreaper() { ::prctl(PR_SET_CHILD_SUBREAPER, 1); }

void SignalDescendants(int signal, const std::vector<pid_t>& groups,
                       const std::set<pid_t>& spared) {
  for (const pid_t group : groups) ::kill(-group, signal);
  const std::unordered_set<pid_t> signalled(groups.begin(), groups.end());
  for (const pid_t pid : ListDescendants(::getpid(), spared)) {
    if (!signalled.contains(::getpgid(pid))) ::kill(pid, signal);
  }
}

void KillDescendantsAndWait() {
  // Each death may hand us orphans that the listing before it missed.
  do {
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    SignalDescendants(SIGKILL);
  } while (::waitpid(-1, nullptr, 0) > 0 || errno == EINTR);
}

void KillDescendantsWithin(Duration patience, pid_t unawaited) {
  const Clock::time_point deadline = Clock::now() + patience;
  for (bool is_done = false; !is_done;) {
    SignalDescendants(SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    is_done = Clock::now() >= deadline ||
              std::ranges::all_of(ReadLiveDescendants(::getpid()),
                                  [&](const auto& process) { return process.pid == unawaited; });
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  }
}

void EndDescendantsExcept(const std::vector<pid_t>& spared, Duration grace) {
  const Clock::time_point kill_at = Clock::now() + grace;
  for (bool is_first = true; Clock::now() < kill_at + grace; is_first = false) {
    std::vector<pid_t> found = LiveChildren(::getpid());
    std::erase_if(found, [&](pid_t pid) { return std::ranges::count(spared, pid) > 0; });
    if (found.empty()) return;
    for (std::size_t next = 0; next < found.size(); ++next) {
      std::ranges::copy(LiveChildren(found[next]), std::back_inserter(found));
    }
    for (const pid_t pid : found) {
      if (is_first) ::kill(pid, SIGTERM);  // Not later: a handler's own commands are spared.
      if (Clock::now() >= kill_at) ::kill(pid, SIGKILL);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace dslaunch
