#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

// Rank 0 hands PyTorch's store over to its agent at the moment when it would bind MASTER_PORT.
//
// torchrun instead tells every rank to be a client (TORCHELASTIC_USE_AGENT_STORE). That hangs a
// script that picks its own port, and shuts out a program that serves MASTER_PORT itself.
namespace dslaunch {

/// PORT:WORD, which as a whole is the name of the agent's socket. Empty in other ranks.
inline constexpr const char* kStoreVariable = "DSLAUNCH_TORCH_STORE";

/// The one byte that a rank sends. The agent hangs up when it has done what it can.
enum class Handover : std::uint8_t {
  /// If the agent does, it sends the byte back and stays on the line. The rank hangs up to close
  /// the store.
  kServeStore = 1,
  /// Something else wants the port, and the agent may not yet have seen the store closed.
  kFreePort,
};

/// Abstract, so that it reaches just as far as the agent's ports are the rank's.
struct HandoverAddress {
  constexpr HandoverAddress() = default;
  explicit HandoverAddress(std::string_view name) {
    const std::size_t length = std::min(name.size(), sizeof address.sun_path - 1);
    std::copy_n(name.begin(), length, &address.sun_path[1]);
    size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  }

  [[nodiscard]] const sockaddr* Get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size = 0;
};

}  // namespace dslaunch
