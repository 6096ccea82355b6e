#pragma once

#include <functional>
#include <memory>

#include "launcher/base/fd.h"
#include "launcher/link/stream.h"

namespace boost::asio {
class io_context;
}

// gRPC, over sockets that are already connected and authenticated. Using either class starts
// gRPC's threads, after which the process must not fork.
namespace dslaunch {

class TransportServer {
 public:
  using OnStream = std::function<void(Lane, std::unique_ptr<PacketStream>)>;

  TransportServer(boost::asio::io_context& io, OnStream on_stream);
  TransportServer(const TransportServer&) = delete;
  TransportServer& operator=(const TransportServer&) = delete;
  /// Every stream must have been destroyed first.
  ~TransportServer();

  void Adopt(UniqueFd connection);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class TransportClient {
 public:
  TransportClient(boost::asio::io_context& io, UniqueFd connection);
  TransportClient(const TransportClient&) = delete;
  TransportClient& operator=(const TransportClient&) = delete;
  ~TransportClient();

  /// The stream keeps the connection open, and may outlive the client.
  [[nodiscard]] std::unique_ptr<PacketStream> Open(Lane lane);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace dslaunch
