// Only the kernel log says whom the kernel killed. A cgroup's counter says that it killed someone
// there, so a sentence that rests on the counter claims no more than that.
#include "launcher/node/inspect/kernel_evidence.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <map>
#include <utility>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/proc.h"
#include "launcher/base/system_files.h"
#include "launcher/base/text.h"
#include "launcher/node/inspect/kernel_log.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMemoryAdvice =
    "Try fewer data-loader workers, a smaller batch, fewer ranks a node, or more memory.";

/// A process can take this long to die, if it has much memory to give back.
constexpr std::chrono::seconds kLongestDeath{30};

/// The memory cgroup that we share with the ranks.
class MemoryCgroup {
 public:
  explicit MemoryCgroup(const fs::path& root) {
    const std::string memberships = ReadSystemFile(root / "proc/self/cgroup");
    constexpr std::string_view kVersion1 = ":memory:";
    const std::size_t at = memberships.find(kVersion1);
    is_version_1_ = at != std::string::npos;
    mount_ = root / (is_version_1_ ? "sys/fs/cgroup/memory" : "sys/fs/cgroup");
    path_ = is_version_1_ ? ValueAfter(std::string_view(memberships).substr(at), kVersion1)
                          : ValueAfter(memberships, "0::");
    path_ = path_.relative_path();
    // A container's own cgroup may be the root of what it sees.
    while (!path_.empty() && ::access((mount_ / path_ / EventsFile()).c_str(), R_OK) != 0) {
      path_ = path_.parent_path();
    }
  }

  [[nodiscard]] std::uint64_t Kills() const {
    const std::string events = ReadSystemFile(mount_ / path_ / EventsFile());
    return ParseNumber<std::uint64_t>(ValueAfter(events, "oom_kill ")).value_or(0);
  }

  /// " (limit 16.0 GiB)", for the tightest limit on the way up, if there is one.
  [[nodiscard]] std::string DescribeLimit() const {
    constexpr std::uint64_t kNone = 1ULL << 60U;
    std::uint64_t limit = kNone;
    for (fs::path path = path_;; path = path.parent_path()) {
      const auto own = ParseNumber<std::uint64_t>(
          ReadSystemFile(mount_ / path / (is_version_1_ ? "memory.limit_in_bytes" : "memory.max")));
      limit = std::min(limit, own.value_or(kNone));
      if (path.empty()) break;
    }
    return limit == kNone ? "" : fmt::format(" (limit {})", FormatBytes(limit));
  }

 private:
  [[nodiscard]] const char* EventsFile() const {
    return is_version_1_ ? "memory.oom_control" : "memory.events";
  }

  bool is_version_1_ = false;
  fs::path mount_;
  fs::path path_;
};

/// The log from now on, if we may read it.
UniqueFd OpenKernelLog(const fs::path& root) {
  UniqueFd log(::open((root / "dev/kmsg").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (log) ::lseek(log.Get(), 0, SEEK_END);
  return log;
}

/// PyTorch's words for a data loader that died of SIGKILL.
bool MournsLoader(std::string_view line) {
  return line.find("is killed by signal: Killed") != std::string_view::npos;
}

std::string AboutSharedMemory(const fs::path& root) {
  struct statvfs space{};
  if (::statvfs((root / "dev/shm").c_str(), &space) != 0 || space.f_blocks == 0 ||
      space.f_bavail * 50 > space.f_blocks) {
    return "";
  }
  return fmt::format(
      "This node's /dev/shm is full ({} free of {}). Enlarge it (docker run --shm-size=8g), or "
      "remove what earlier jobs left there.",
      FormatBytes(space.f_bavail * space.f_frsize), FormatBytes(space.f_blocks * space.f_frsize));
}

}  // namespace

struct KernelEvidence::State {
  struct LoggedKill {
    OomKill kill;
    Clock::time_point when;
  };

  explicit State(fs::path root_folder)
      : root(std::move(root_folder)),
        cgroup(root),
        kills_accounted_for(cgroup.Kills()),
        log(OpenKernelLog(root)),
        log_has_our_pids(HasHostPids(root)) {}

  void CatchUpWithLog() {
    std::array<char, 8192> buffer{};
    while (log) {
      const ssize_t size = ::read(log.Get(), buffer.data(), buffer.size());
      if (size < 0 && errno == EPIPE) continue;  // The oldest records were overwritten.
      if (size <= 0) return;
      const std::string_view records(buffer.data(), static_cast<std::size_t>(size));
      for (const std::string_view record : SplitLines(records)) {
        if (const auto xid = ParseXid(record)) {
          xids.insert_or_assign({xid->pci_address, xid->code}, LoggedXid{*xid, TimeOf(record)});
        } else if (const auto kill = ParseOomKill(record); kill && log_has_our_pids) {
          logged.push_back({*kill, TimeOf(record)});
        }
      }
    }
  }

  /// A record's third field counts microseconds since boot.
  static Clock::time_point TimeOf(std::string_view record) {
    record.remove_prefix(record.find(',', record.find(',') + 1) + 1);
    const auto time = ParseNumber<std::int64_t>(record.substr(0, record.find(',')));
    return Clock::time_point(std::chrono::microseconds(time.value_or(0)));
  }

  [[nodiscard]] std::string AboutMemory(pid_t pid, int wait_status, bool lost_loader) {
    const bool was_killed = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL;
    const bool lost_command =
        WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == exit_status::ForSignal(SIGKILL);
    CatchUpWithLog();
    const bool counter_rose = cgroup.Kills() > kills_accounted_for;

    const auto own = std::ranges::find(logged, pid, [](const auto& l) { return l.kill.pid; });
    if (was_killed && own != logged.end()) {
      if (counter_rose) ++kills_accounted_for;
      const bool by_limit = own->kill.by_cgroup_limit;
      logged.erase(own);
      return fmt::format("The kernel killed it because {} ran out of memory. {}",
                         by_limit ? "its cgroup" + cgroup.DescribeLimit() : "the node",
                         kMemoryAdvice);
    }
    if (!counter_rose) return "";
    if (!logged.empty()) {
      // The victim was another process, so a SIGKILL to this one came from elsewhere.
      const LoggedKill& last = logged.back();
      if (was_killed || Clock::now() - last.when > kLongestDeath) return "";
      return fmt::format(
          "Shortly before, the kernel killed pid {} ({}) as out of memory, and this job's cgroup{} "
          "has lost a process that way. It may have been this rank's command or data loader. {}",
          last.kill.pid, last.kill.name, cgroup.DescribeLimit(), kMemoryAdvice);
    }
    if (!was_killed && !lost_command && !lost_loader) return "";
    ++kills_accounted_for;
    return fmt::format(
        "While it ran, the kernel killed a process in its cgroup{} for being out of memory, "
        "probably {}; the kernel log (dmesg -T) has the pid. {}",
        cgroup.DescribeLimit(), was_killed || lost_command ? "this one" : "its data loader",
        kMemoryAdvice);
  }

  fs::path root;
  MemoryCgroup cgroup;
  std::uint64_t kills_accounted_for;
  UniqueFd log;
  bool log_has_our_pids;
  std::vector<LoggedKill> logged;
  std::map<std::pair<std::string, std::uint32_t>, LoggedXid> xids;
};

KernelEvidence::KernelEvidence() : KernelEvidence("/") {}

KernelEvidence::KernelEvidence(const fs::path& root) : state_(std::make_unique<State>(root)) {}

KernelEvidence::~KernelEvidence() = default;

std::string KernelEvidence::About(const WatchedRank& rank, int wait_status,
                                  std::span<const std::string> last_lines) {
  std::string evidence =
      state_->AboutMemory(rank.pid, wait_status, std::ranges::any_of(last_lines, MournsLoader));
  if (evidence.empty() && WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGBUS) {
    return AboutSharedMemory(state_->root);
  }
  return evidence;
}

std::vector<LoggedXid> KernelEvidence::Xids() {
  state_->CatchUpWithLog();
  std::vector<LoggedXid> xids;
  xids.reserve(state_->xids.size());
  for (const auto& [key, xid] : state_->xids) xids.push_back(xid);
  return xids;
}

}  // namespace dslaunch
