#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "launcher/base/types.h"
#include "launcher/wire/tls/connection.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {

class ListenError : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t { kAddressInUse, kNotOurAddress, kOther };

  ListenError(Kind kind, const std::string& text) : std::runtime_error(text), kind_(kind) {}

  [[nodiscard]] Kind GetKind() const { return kind_; }

 private:
  Kind kind_;
};

/// A bare listening socket, with the longest backlog allowed. `host` and `port` are as in
/// ListenOptions. Throws ListenError.
[[nodiscard]] UniqueFd ListenOnTcp(const std::string& host, std::uint16_t port);

struct ListenOptions {
  /// Empty for every address, IPv4 and IPv6. A name is resolved, which blocks.
  std::string address;
  std::uint16_t port = 0;  ///< 0 for a free one.
  SharedCredential credential;
  Duration handshake_timeout = std::chrono::seconds(10);
  std::size_t max_handshakes = 256;
  /// Room for so many more. They may all come at once, and turning some away only adds their
  /// retries to the load.
  std::size_t expected_peers = 0;
  /// For peers that soon leave again. With so many connected, the rest wait in the kernel's queue.
  /// The number doubles whenever none has left for two seconds.
  std::optional<std::size_t> crowd;
};

/// Accepts TCP connections and delivers those whose peer proves that it holds the credential. The
/// rest are dropped, with a notice now and then. Destruction cuts every connection.
class Listener {
 public:
  /// Listens at once. Throws ListenError.
  Listener(boost::asio::io_context& io, ListenOptions options,
           std::function<void(Connection)> on_connection);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  [[nodiscard]] std::uint16_t Port() const;

  /// Stops listening, and calls back once every connection has ended, or after `patience`.
  void Close(Duration patience, std::function<void()> done);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace dslaunch
