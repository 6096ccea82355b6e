#include "launcher/command/records/control_socket.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <span>

#include "launcher/base/errors.h"
#include "launcher/base/unix_socket.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

/// The names that a folder's socket may have, best first.
class SocketNames {
 public:
  explicit SocketNames(const std::filesystem::path& folder)
      : folder_(::open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)),
        // An address holds 108 bytes, which a home's path may exceed.
        names_{
            fmt::format("/proc/self/fd/{}/socket", folder_.Get()),
            // An abstract name, for file systems that cannot hold a socket. It fills the address.
            '\0' + fmt::format("dslaunch/{}/{}", ::geteuid(), folder.filename().native())} {
    names_.back().resize(sizeof(sockaddr_un::sun_path));
  }

  [[nodiscard]] std::span<const std::string> All() const { return names_; }

 private:
  UniqueFd folder_;
  std::array<std::string, 2> names_;
};

bool WaitFor(int fd, short events, Clock::time_point deadline) {
  const Duration left = std::max(std::chrono::ceil<Duration>(deadline - Clock::now()), Duration(0));
  pollfd watched{.fd = fd, .events = events};
  return ::poll(&watched, 1, static_cast<int>(left.count())) > 0;
}

}  // namespace

UniqueFd ListenInFolder(const std::filesystem::path& folder) {
  const SocketNames names(folder);
  for (const std::string& name : names.All()) {
    if (UniqueFd socket = ListenOnUnixSocket(name)) return socket;
  }
  ThrowErrno("cannot listen in " + folder.native());
}

UniqueFd ListenForJob(const std::filesystem::path& folder) {
  UniqueFd socket = ListenOnUnixSocket(SocketNames(folder).All().back());
  if (!socket) ThrowErrno("cannot listen for " + folder.native());
  return socket;
}

std::optional<LauncherConnection> LauncherConnection::Open(const std::filesystem::path& folder) {
  const SocketNames names(folder);
  for (const std::string& name : names.All()) {
    UniqueFd socket = ConnectUnixSocket(name, SOCK_NONBLOCK);
    const int error = socket ? 0 : errno;
    if (error == 0 && PeerIsOurUser(socket.Get())) return LauncherConnection(std::move(socket));
    if (error == EAGAIN) return LauncherConnection(UniqueFd());
  }
  return std::nullopt;
}

std::optional<v1::JobReply> LauncherConnection::Ask(v1::JobRequest::Kind kind, Duration patience) {
  v1::JobRequest request;
  request.set_kind(kind);
  return Ask(request, patience);
}

std::optional<v1::JobReply> LauncherConnection::Ask(const v1::JobRequest& request,
                                                    Duration patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  const std::string frame = Framed(request);
  if (::send(socket_.Get(), frame.data(), frame.size(), MSG_NOSIGNAL) < 0) return std::nullopt;
  const auto prefix = Receive(kSizePrefix, deadline);
  const auto body = prefix ? Receive(BodySize(*prefix), deadline) : std::nullopt;
  v1::JobReply reply;
  if (!body || !reply.ParseFromString(*body)) return std::nullopt;
  return reply;
}

bool LauncherConnection::WaitForExit(Duration patience) {
  return WaitFor(socket_.Get(), POLLRDHUP, Clock::now() + patience);
}

void LauncherConnection::Wake() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  // The pid is 0 if the launcher is in another pid namespace.
  if (::getsockopt(socket_.Get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid > 0) {
    ::kill(peer.pid, SIGCONT);
  }
}

std::optional<std::string> LauncherConnection::Receive(std::size_t size,
                                                       Clock::time_point deadline) {
  std::string bytes(size, '\0');
  for (std::size_t filled = 0; filled < size;) {
    if (!WaitFor(socket_.Get(), POLLIN, deadline)) return std::nullopt;
    const ssize_t got = ::read(socket_.Get(), &bytes[filled], size - filled);
    if (got <= 0) return std::nullopt;
    filled += static_cast<std::size_t>(got);
  }
  return bytes;
}

}  // namespace dslaunch
