#include "launcher/base/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <iterator>
#include <utility>

#include "launcher/base/errors.h"

namespace dslaunch {
namespace {

/// `call` is bind or connect.
template <typename Call>
UniqueFd OpenUnixSocket(Call call, std::string_view name, int flags) {
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (!socket) ThrowErrno("cannot make a socket");
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const auto size =
      static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) +
                             name.copy(std::data(address.sun_path), sizeof address.sun_path));
  if (call(socket.Get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) socket.Reset();
  return socket;
}

}  // namespace

UniqueFd BindUnixSocket(std::string_view name) { return OpenUnixSocket(::bind, name, 0); }

UniqueFd ListenOnUnixSocket(std::string_view name) {
  UniqueFd socket = BindUnixSocket(name);
  if (socket && ::listen(socket.Get(), SOMAXCONN) != 0) socket.Reset();
  return socket;
}

UniqueFd ConnectUnixSocket(std::string_view name, int socket_flags) {
  return OpenUnixSocket(::connect, name, socket_flags);
}

UnixAcceptor::UnixAcceptor(boost::asio::io_context& io, UniqueFd listener,
                           std::function<void(UniqueFd)> on_peer)
    : listener_(io, std::move(listener)), retry_(io), on_peer_(std::move(on_peer)) {
  listener_.WhenReadable([this] { Accept(); });
}

void UnixAcceptor::Accept() {
  while (UniqueFd socket{::accept4(listener_.Get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    if (PeerIsOurUser(socket.Get())) on_peer_(std::move(socket));
  }
  if (errno == EAGAIN) {
    listener_.WhenReadable([this] { Accept(); });
  } else {
    // When descriptors run out, the listener stays readable.
    retry_.StartAfter(Duration(100), [this] { Accept(); });
  }
}

}  // namespace dslaunch
