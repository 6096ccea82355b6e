#pragma once

#include <functional>
#include <string_view>

#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"

namespace dslaunch {

// A name is a path, or a NUL and an abstract name. These return no socket, with errno set, if the
// name cannot be had, and throw std::system_error if no socket can be made at all.
[[nodiscard]] UniqueFd BindUnixSocket(std::string_view name);
[[nodiscard]] UniqueFd ListenOnUnixSocket(std::string_view name);
[[nodiscard]] UniqueFd ConnectUnixSocket(std::string_view name, int socket_flags = 0);

/// Takes the connections of our own user from a listening socket, and hangs up on all others.
class UnixAcceptor {
 public:
  /// `on_peer` must not destroy it.
  UnixAcceptor(boost::asio::io_context& io, UniqueFd listener,
               std::function<void(UniqueFd)> on_peer);

 private:
  void Accept();

  WatchedFd listener_;
  Timer retry_;
  std::function<void(UniqueFd)> on_peer_;
};

}  // namespace dslaunch
