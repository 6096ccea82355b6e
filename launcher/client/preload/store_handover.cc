// When the agent takes the store, our connection to it replaces the socket that PyTorch was about
// to bind. PyTorch's server then waits there, and no client ever comes.
#include "launcher/client/preload/store_handover.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "launcher/client/preload/libc.h"
#include "launcher/client/preload/socket_port.h"
#include "launcher/client/preload/torch_caller.h"

namespace dslaunch::preload {
namespace {

constinit HandoverAddress agent_address;
in_port_t store_port = 0;  ///< In network order; 0 if there is no store to hand over.
std::atomic<ino_t> stand_in_inode = 0;

/// Returns the connection if the agent stays on the line, or else -1.
int AskAgent(Handover wish) {
  const int agent = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (agent < 0) return -1;
  if (TEMP_FAILURE_RETRY(::connect(agent, agent_address.Get(), agent_address.size)) == 0 &&
      ::send(agent, &wish, sizeof wish, MSG_NOSIGNAL) > 0 &&
      TEMP_FAILURE_RETRY(::recv(agent, &wish, sizeof wish, 0)) > 0) {
    return agent;
  }
  ::close(agent);
  return -1;
}

bool HandOver(int fd) {
  const int agent = AskAgent(Handover::kServeStore);
  if (agent < 0) return false;
  struct stat status{};
  const bool is_replaced = ::fstat(agent, &status) == 0 && ::dup3(agent, fd, O_CLOEXEC) == fd;
  if (is_replaced) stand_in_inode = status.st_ino;
  ::close(agent);
  return is_replaced;
}

bool IsStandIn(int fd) {
  struct stat status{};
  return stand_in_inode != 0 && ::fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) &&
         status.st_ino == stand_in_inode;
}

}  // namespace

[[gnu::constructor]] void ReadStoreVariable() {
  const char* name = std::getenv(kStoreVariable);
  if (name == nullptr || *name == '\0') return;
  agent_address = HandoverAddress(name);
  store_port = htons(static_cast<std::uint16_t>(std::strtoul(name, nullptr, 10)));
}

}  // namespace dslaunch::preload

using namespace dslaunch::preload;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

int bind(int fd, const sockaddr* address, socklen_t size) noexcept {
  auto* next = Next<bind>("bind");
  if (!HasPort(address, size, store_port)) return next(fd, address, size);
  if (IsCalledByPyTorch() && HandOver(fd)) return 0;
  if (next(fd, address, size) == 0) return 0;
  if (errno != EADDRINUSE) return -1;
  AskAgent(dslaunch::Handover::kFreePort);
  return next(fd, address, size);
}

int listen(int fd, int backlog) noexcept {
  return IsStandIn(fd) ? 0 : Next<listen>("listen")(fd, backlog);
}

// Rank 0's own client connects to the port that this names.
int getsockname(int fd, sockaddr* address, socklen_t* size) noexcept {
  if (!IsStandIn(fd)) return Next<getsockname>("getsockname")(fd, address, size);
  const sockaddr_in any{.sin_family = AF_INET, .sin_port = store_port};
  std::memcpy(address, &any, std::min<std::size_t>(*size, sizeof any));
  *size = sizeof any;
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
