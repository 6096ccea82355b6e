#pragma once

#include <functional>
#include <memory>

#include "launcher/base/fd.h"
#include "launcher/wire/streams/packet_stream.h"

namespace boost::asio {
class io_context;
}

// gRPC, over sockets that are already connected and authenticated. Using either class starts
// gRPC's threads, after which the process must not fork.
namespace dslaunch {

class GrpcServer {
 public:
  using OnStream = std::function<void(Lane, std::unique_ptr<PacketStream>)>;

  GrpcServer(boost::asio::io_context& io, OnStream on_stream);
  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;
  /// Every stream must have been destroyed first.
  ~GrpcServer();

  void Adopt(UniqueFd connection);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class GrpcClient {
 public:
  GrpcClient(boost::asio::io_context& io, UniqueFd connection);
  GrpcClient(const GrpcClient&) = delete;
  GrpcClient& operator=(const GrpcClient&) = delete;
  ~GrpcClient();

  /// The stream keeps the connection open, and may outlive the client.
  [[nodiscard]] std::unique_ptr<PacketStream> Open(Lane lane);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace dslaunch
