#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "launcher/base/types.h"
#include "launcher/wire/tls/connection.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {

enum class HandshakeFault : std::uint8_t { kDropped, kNotDslaunch, kWrongKey };

/// One TCP connection, from its handshake to the end of its relay; Listener and Dialer share it.
/// It keeps itself alive until it ends or is cut.
class Channel : public Relay {
 public:
  enum class Role : std::uint8_t { kDialer, kListener };

  [[nodiscard]] static std::shared_ptr<Channel> Make(boost::asio::io_context& io, UniqueFd tcp,
                                                     SharedCredential credential, Role role);

  /// The owner sets the deadline.
  virtual void Handshake(std::function<void(std::optional<HandshakeFault>)> done) = 0;

  /// `on_end` runs however it ends, Break included. Throws std::system_error if descriptors have
  /// run out.
  [[nodiscard]] virtual Connection StartRelay(std::function<void()> on_end) = 0;

  /// Closes the sockets as exiting would. No callback follows.
  virtual void Cut() = 0;
};

}  // namespace dslaunch
