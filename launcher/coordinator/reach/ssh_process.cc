#include "launcher/coordinator/reach/ssh_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/spawn.h"

namespace dslaunch {
namespace {

// The same on every architecture, and newer than glibc 2.28.
constexpr long kPidfdOpen = 434;

constexpr int kGuardTickMs = 10;
constexpr int kGuardPatienceMs = 2000;
constexpr std::chrono::milliseconds kPollInterval(50);

bool HasLostItsInput(pid_t pid) {
  const std::string path = fmt::format("/proc/{}/fd/0", pid);
  const UniqueFd input(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  pollfd hang_up{.fd = input.Get()};
  return ::poll(&hang_up, 1, 0) > 0;
}

// A fork of a threaded process: system calls only.
[[noreturn]] void Guard(std::span<SshGuard::Slot> slots, int lifeline, long max_fd, bool spares) {
  ::setsid();
  ::prctl(PR_SET_NAME, "dslaunch-guard");
  ::dup2(lifeline, STDIN_FILENO);
  if (!CloseDescriptorsFrom(1)) {
    for (int fd = 1; fd < max_fd; ++fd) ::close(fd);
  }
  pollfd launcher{.fd = STDIN_FILENO};
  while (::poll(&launcher, 1, -1) < 0) {
  }
  // Looking often means that no id is still on the list by the time it could be reused.
  for (int waited = 0;; waited += kGuardTickMs) {
    const int signal = spares && waited < kGuardPatienceMs ? 0 : SIGKILL;
    bool any_left = false;
    for (SshGuard::Slot& slot : slots) {
      if (slot != 0 && ::kill(slot, signal) != 0) slot = 0;
      any_left = any_left || slot != 0;
    }
    if (!any_left || signal == SIGKILL) ::_exit(0);
    ::poll(nullptr, 0, kGuardTickMs);
  }
}

}  // namespace

SshGuard::SshGuard(std::size_t capacity, bool spares) {
  Pipe lifeline = MakePipe();
  void* memory = ::mmap(nullptr, capacity * sizeof(Slot), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) ThrowErrno("cannot map memory");
  slots_ = std::span(static_cast<Slot*>(memory), capacity);
  std::ranges::uninitialized_value_construct(slots_);
  const long max_fd = ::sysconf(_SC_OPEN_MAX);
  pid_ = ::fork();
  if (pid_ < 0) ThrowErrno("cannot fork");
  if (pid_ == 0) Guard(slots_, lifeline.read.Get(), max_fd, spares);
  lifeline_ = std::move(lifeline.write);
}

SshGuard::~SshGuard() {
  if (std::ranges::all_of(slots_, [](const Slot& slot) { return slot == 0; })) {
    ::kill(pid_, SIGKILL);
    ReapDyingChild(pid_);
  }
  ::munmap(slots_.data(), slots_.size_bytes());
}

SshGuard::Slot& SshGuard::FreeSlot() {
  const auto slot = std::ranges::find_if(slots_, [](const Slot& taken) { return taken == 0; });
  if (slot == slots_.end()) throw std::logic_error("more ssh clients than were planned for");
  return *slot;
}

SshProcess::SshProcess(boost::asio::io_context& io, const SpawnOptions& options, SshGuard& guard,
                       std::function<void(int)> on_exit)
    : slot_(&guard.FreeSlot()), pid_(Spawn(options)), on_exit_(std::move(on_exit)), poll_(io) {
  *slot_ = -pid_;
  if (UniqueFd pidfd{static_cast<int>(::syscall(kPidfdOpen, pid_, 0))}) {
    exited_.emplace(io, std::move(pidfd));
  }
  Await();
}

// SIGCHLD is not ours to take, so a kernel before 5.3 has to be asked.
void SshProcess::Await() {
  const auto check = [this] {
    int status = 0;
    if (::waitpid(pid_, &status, WNOHANG) == 0) {
      Await();
      return;
    }
    Release();
    on_exit_(status);
  };
  if (exited_) {
    exited_->WhenReadable(check);
  } else {
    poll_.StartAfter(kPollInterval, check);
  }
}

bool SshProcess::HasProxy() const { return !ListChildren(pid_).empty(); }

void SshProcess::SpareProxy() {
  if (slot_ != nullptr) *slot_ = pid_;
}

void SshProcess::Kill() {
  if (slot_ == nullptr) return;
  const std::vector<pid_t> proxies = ListChildren(pid_);
  ::kill(*slot_, SIGKILL);
  Release();
  ReapDyingChild(pid_);
  // No master is feeding it, and it would wait for a dead node for as long as TCP does.
  if (!proxies.empty() && HasLostItsInput(proxies.front())) ::kill(-pid_, SIGKILL);
}

void SshProcess::Release() {
  if (slot_ != nullptr) *std::exchange(slot_, nullptr) = 0;
  exited_.reset();
  poll_.Cancel();
}

}  // namespace dslaunch
