#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "launcher/base/fd.h"

namespace dslaunch {

/// Carries bytes between a Unix socket and a TCP peer, holding at most one block each way. When
/// either side closes, what it sent is delivered and then the other is closed.
class Relay {
 public:
  enum class End : std::uint8_t {
    kClosedHere,
    kClosedThere,  ///< The peer said goodbye.
    kPeerExited,   ///< Its socket was closed in good order, but with no goodbye.
    kBroken,       ///< A reset or a network error: the peer may well be alive.
  };

  Relay() = default;
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  virtual ~Relay() = default;

  /// Runs once, as the Unix socket is closed. Set it as soon as the connection is delivered.
  virtual void WhenEnded(std::function<void(End)> callback) = 0;

  /// Resets the connection, so that the peer sees kBroken. No callback follows.
  virtual void Break() = 0;

  /// Has the peer see kBroken if this process dies, too.
  virtual void BreakOnExit() = 0;
};

/// A connection to an authenticated peer.
struct Connection {
  UniqueFd socket;  ///< A blocking Unix stream socket.
  std::string local_address;
  std::string remote_address;
  /// Need not be kept: the Listener or Dialer runs it, until it ends or they are destroyed.
  std::shared_ptr<Relay> relay;
};

}  // namespace dslaunch
