#pragma once

#include <sys/types.h>

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace dslaunch {

struct TcpTraffic {
  std::uint64_t moved_bytes = 0;  ///< Both ways, since the connection was made.
  bool has_unsent = false;
};

/// The established connections of our network namespace, by their socket's inode. /proc/PID/io
/// cannot tell this, as it leaves out send() and recv(). Empty if the kernel does not say.
[[nodiscard]] std::unordered_map<std::uint64_t, TcpTraffic> ReadTcpTraffic();

/// The inodes of a process's sockets.
[[nodiscard]] std::vector<std::uint64_t> SocketsOf(pid_t pid);

}  // namespace dslaunch
