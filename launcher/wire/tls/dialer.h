#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/wire/streams/route.h"
#include "launcher/wire/tls/connection.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {

struct DialFailure {
  /// From the least telling to the most. Of several addresses, the most telling is given.
  enum class Kind : std::uint8_t {
    kUnresolved,
    kNoRoute,
    kTimedOut,
    kRefused,
    kDropped,  ///< Accepted, then closed before the handshake was over.
    kNotDslaunch,
    kWrongKey,
  };

  Kind kind;
  std::string text;  ///< "10.0.0.1:29400 refuses connections", for each address.
};

struct DialTarget {
  std::vector<std::string> hosts;  ///< Names or addresses of one peer, the likeliest first.
  std::uint16_t port = 0;
  Duration timeout = std::chrono::seconds(10);
};

/// Connects to a Listener, racing all of its addresses. Looking a name up holds up neither the
/// thread nor the process's exit. Destruction cuts every connection that it made.
class Dialer {
 public:
  Dialer(boost::asio::io_context& io, SharedCredential credential);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;
  ~Dialer();

  /// One try, in place of any that is under way. Exactly one callback runs, later.
  void Dial(const DialTarget& target, std::function<void(Connection)> on_connection,
            std::function<void(DialFailure)> on_failure);

  [[nodiscard]] bool IsDialing() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// A route that dials the coordinator's Listener. It fails on a wrong key, and when the
/// coordinator closed its connection and now refuses new ones; all else is left to the lease.
[[nodiscard]] std::unique_ptr<Route> MakeDialRoute(boost::asio::io_context& io, DialTarget target,
                                                   SharedCredential credential);

}  // namespace dslaunch
