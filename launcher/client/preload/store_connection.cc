// Promoted standbys all ask for PyTorch's store at once, often just before rank 0 has opened it.
// PyTorch would then sleep for about half a second, which is longer than the rest of the restart.
#include "launcher/client/preload/store_connection.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>

#include "launcher/client/preload/libc.h"
#include "launcher/client/preload/socket_port.h"
#include "launcher/client/preload/torch_caller.h"

namespace dslaunch::preload {
namespace {

constexpr int kLongestWaitMs = 500;
/// So that all ranks together knock no more often than this.
constexpr long kKnocksPerMs = 50;

std::atomic<in_port_t> awaited_port = 0;  ///< In network order.
int shortest_pause_ms = 0;

long NumberIn(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::strtol(text, nullptr, 10);
}

auto* NextConnect() { return Next<::connect>("connect"); }

/// A `connect` of a socket that does not block, which returns once the answer is not a refusal.
int Knock(int fd, const sockaddr* address, socklen_t size) {
  for (int waited = 0; waited + shortest_pause_ms < kLongestWaitMs;) {
    if (NextConnect()(fd, address, size) == 0) return 0;
    if (errno != EINPROGRESS) return -1;
    pollfd answer{.fd = fd, .events = POLLOUT};
    if (::poll(&answer, 1, kLongestWaitMs) <= 0 || (answer.revents & POLLERR) == 0) {
      errno = EINPROGRESS;
      return -1;
    }
    // This undoes the attempt, but for its error, which has to be read.
    int error = 0;
    socklen_t error_size = sizeof error;
    ::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &error_size);
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    NextConnect()(fd, &nowhere, sizeof nowhere);
    if (error != ECONNREFUSED) break;
    const int pause = std::max(shortest_pause_ms, waited / 8);
    ::poll(nullptr, 0, pause);
    waited += pause;
  }
  return NextConnect()(fd, address, size);
}

}  // namespace

void ExpectStoreSoon() {
  shortest_pause_ms =
      static_cast<int>(std::clamp<long>(NumberIn("WORLD_SIZE") / kKnocksPerMs, 2, kLongestWaitMs));
  awaited_port = htons(static_cast<std::uint16_t>(NumberIn("MASTER_PORT")));
}

}  // namespace dslaunch::preload

using namespace dslaunch::preload;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

int connect(int fd, const sockaddr* address, socklen_t size) {
  if (!HasPort(address, size, awaited_port) || (::fcntl(fd, F_GETFL) & O_NONBLOCK) == 0 ||
      !IsCalledByPyTorch()) {
    return NextConnect()(fd, address, size);
  }
  awaited_port = 0;
  return Knock(fd, address, size);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
