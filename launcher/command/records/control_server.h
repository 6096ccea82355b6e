#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>

#include "dslaunch/v1/jobs.pb.h"
#include "launcher/base/unix_socket.h"

namespace dslaunch {

/// The launcher's end of a job's socket. It hangs up on every other user.
class ControlServer {
 public:
  /// May be called later, even when the client or the server is gone.
  using Respond = std::function<void(const v1::JobReply&)>;
  using ClientId = std::uint64_t;

  struct Events {
    std::function<void(ClientId, const v1::JobRequest&, Respond)> on_request;
    std::function<void(ClientId)> on_left;
    /// The last client that asked to FOLLOW has left.
    std::function<void()> on_unfollowed;
  };

  ControlServer(boost::asio::io_context& io, UniqueFd listener, Events events);

  /// For a client that has come some other way, and is known to be our user.
  void Serve(UniqueFd socket);

 private:
  struct Client;

  void OnFrame(const std::shared_ptr<Client>& client, std::string_view body) const;
  void OnClosed(const std::shared_ptr<Client>& client);

  boost::asio::io_context* io_;
  UnixAcceptor acceptor_;
  Events events_;
  std::list<std::shared_ptr<Client>> clients_;
  ClientId next_id_ = 0;
};

}  // namespace dslaunch
