#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>

#include "launcher/base/spawn.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"

namespace dslaunch {

/// A forked process that ends our ssh clients if the launcher dies. They cannot simply die with
/// it, because each must first carry the end of its stdin to the node; one that is stalled or
/// still connecting never would, and gets SIGKILL after a moment.
class SshGuard {
 public:
  /// What to give kill(), or 0. It lies in memory that the guard shares.
  using Slot = std::atomic<pid_t>;

  /// Unless it `spares` them they are killed at once, which the nodes take for a broken network.
  SshGuard(std::size_t capacity, bool spares);
  SshGuard(const SshGuard&) = delete;
  SshGuard& operator=(const SshGuard&) = delete;
  /// Ends the guard, unless it still has clients to see off.
  ~SshGuard();

  [[nodiscard]] Slot& FreeSlot();

 private:
  std::span<Slot> slots_;
  UniqueFd lifeline_;
  pid_t pid_ = -1;
};

/// One ssh client. Destroying it leaves the process to the guard.
class SshProcess {
 public:
  /// `on_exit` gets a wait status. Throws std::system_error.
  SshProcess(boost::asio::io_context& io, const SpawnOptions& options, SshGuard& guard,
             std::function<void(int)> on_exit);

  /// Whether it has a ProxyJump or ProxyCommand running.
  [[nodiscard]] bool HasProxy() const;

  /// From now on its process group is not killed blindly. Once it has logged in, its proxy may be
  /// serving a ControlPersist master, which has left the group.
  void SpareProxy();

  /// Kills and reaps it. No callback follows.
  void Kill();

  /// Lets it run on, unguarded.
  void Release();

 private:
  void Await();

  SshGuard::Slot* slot_;  // Null once it is no longer ours.
  pid_t pid_;
  std::function<void(int)> on_exit_;
  std::optional<WatchedFd> exited_;
  Timer poll_;
};

}  // namespace dslaunch
