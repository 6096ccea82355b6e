#pragma once

#include <functional>
#include <memory>
#include <span>

#include "launcher/base/fd.h"
#include "launcher/base/types.h"
#include "launcher/wire/streams/packet_stream.h"

// gRPC, over sockets that are already connected and authenticated. Using either side starts
// gRPC's threads, after which the process must not fork.
namespace dslaunch {

/// gRPC is loaded at its first use. A process that may need it only days later calls this as it
/// starts, since the files may be replaced by then. It starts no thread. Throws if they are
/// missing.
void LoadGrpc();

/// It starts at once if gRPC is loaded, and otherwise with its first connection.
class GrpcServer {
 public:
  using OnStream = std::function<void(Lane, std::unique_ptr<PacketStream>)>;
  class Running;

  GrpcServer(boost::asio::io_context& io, OnStream on_stream);
  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;
  /// Every stream must have been destroyed first.
  ~GrpcServer();

  void Adopt(UniqueFd connection);

 private:
  boost::asio::io_context* io_;
  OnStream on_stream_;
  std::unique_ptr<Running> running_;
};

/// Opens one more stream for each lane, or none if the connection has been closed.
using OpenMoreLanes = std::function<Lanes()>;

/// The client's side: a stream for each of `lanes`. The connection stays open while any stream is.
[[nodiscard]] Lanes OpenLanes(boost::asio::io_context& io, UniqueFd connection,
                              std::span<const Lane> lanes = kLanes, OpenMoreLanes* more = nullptr);

}  // namespace dslaunch
