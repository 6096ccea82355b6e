#include "launcher/agent/process_tree.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "launcher/watch/proc.h"

namespace dslaunch {
namespace {

using watch::ListIds;

void AppendChildren(pid_t parent, std::vector<pid_t>& found) {
  for (const pid_t thread : ListIds(fmt::format("/proc/{}/task", parent))) {
    std::ifstream children(fmt::format("/proc/{}/task/{}/children", parent, thread));
    for (pid_t child = 0; children >> child;) found.push_back(child);
  }
}

/// For kernels built without the `children` files.
std::unordered_multimap<pid_t, pid_t> ScanAllParents() {
  std::unordered_multimap<pid_t, pid_t> children;
  for (const pid_t pid : ListIds("/proc")) {
    std::string stat;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), stat, '\0');
    // "pid (name) state parent", where the name may hold anything.
    std::istringstream rest(stat.substr(stat.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (rest >> state >> parent) children.emplace(parent, pid);
  }
  return children;
}

}  // namespace

void BecomeSubreaper() { ::prctl(PR_SET_CHILD_SUBREAPER, 1); }

std::vector<pid_t> ListDescendants() {
  static const bool kernel_lists_children = ::access("/proc/thread-self/children", R_OK) == 0;
  const auto scanned =
      kernel_lists_children ? std::unordered_multimap<pid_t, pid_t>() : ScanAllParents();
  std::vector<pid_t> found = {::getpid()};
  for (std::size_t next = 0; next < found.size(); ++next) {
    if (kernel_lists_children) AppendChildren(found[next], found);
    for (auto [child, end] = scanned.equal_range(found[next]); child != end; ++child) {
      found.push_back(child->second);
    }
  }
  found.erase(found.begin());
  return found;
}

void SignalDescendants(int signal, const std::vector<pid_t>& groups) {
  // Listed first, so that what a handler starts in order to clean up is spared.
  const std::vector<pid_t> descendants = ListDescendants();
  for (const pid_t group : groups) ::kill(-group, signal);
  const std::unordered_set<pid_t> signalled(groups.begin(), groups.end());
  for (const pid_t pid : descendants) {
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

void EndDescendantsExcept(const std::vector<pid_t>& spared, Duration grace) {
  const Clock::time_point kill_at = Clock::now() + grace;
  for (bool is_first = true; Clock::now() < kill_at + grace; is_first = false) {
    std::vector<pid_t> found = watch::LiveChildren(::getpid());
    std::erase_if(found, [&](pid_t pid) { return std::ranges::count(spared, pid) > 0; });
    if (found.empty()) return;
    for (std::size_t next = 0; next < found.size(); ++next) {
      std::ranges::copy(watch::LiveChildren(found[next]), std::back_inserter(found));
    }
    for (const pid_t pid : found) {
      if (is_first) ::kill(pid, SIGTERM);  // Not later: a handler's own commands are spared.
      if (Clock::now() >= kill_at) ::kill(pid, SIGKILL);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace dslaunch
