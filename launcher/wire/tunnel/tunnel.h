#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "launcher/base/fd.h"
#include "launcher/base/watched_fd.h"
#include "launcher/wire/tunnel/words.h"

namespace dslaunch {

/// Gives the next block of a stream each time, and an empty one at its end. It may throw.
using Upload = std::function<std::string()>;

inline constexpr std::size_t kUploadBlockBytes = 131'072;

/// The launcher's end of a remote command's stdin and stdout. It passes on the node's words until
/// "ready", and from then on relays to a Unix socket. No event may destroy it.
class Tunnel {
 public:
  struct Events {
    /// An exception from this, or from an Upload, goes to on_error.
    std::function<void(const WordReader::Line&)> on_word;
    std::function<void(UniqueFd)> on_ready;
    std::function<void(std::string reason)> on_error;
    /// The command's stdout has ended, and all of it was delivered.
    std::function<void()> on_end;
  };

  /// `to_node` is a socket.
  Tunnel(boost::asio::io_context& io, UniqueFd to_node, UniqueFd from_node, Events events);

  void Send(std::string bytes);
  void Send(Upload upload);

  /// Ends the command's stdin, which tells the agent that the launcher is gone.
  void HangUp();

  /// Hangs up once the Unix socket has been closed. Until this call such a close is kept from the
  /// node, because it means only that the connection is to be replaced.
  void HangUpWhenUnused();

 private:
  void Write();
  void FetchOutbound();
  void Read();
  void ReadWords(std::string_view bytes);
  void Deliver(std::string_view bytes);

  boost::asio::io_context* io_;
  Events events_;
  WatchedFd to_node_;
  WatchedFd from_node_;
  std::optional<WatchedFd> local_;
  WordReader words_;
  std::deque<Upload> uploads_;
  std::string outbound_;
  std::size_t outbound_sent_ = 0;
  std::string inbound_;  ///< What the Unix socket had no room for.
  bool is_unused_ = false;
  bool hang_up_when_unused_ = false;
};

}  // namespace dslaunch
