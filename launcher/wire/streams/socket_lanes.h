#pragma once

#include "launcher/base/fd.h"
#include "launcher/base/types.h"
#include "launcher/wire/streams/packet_stream.h"

namespace dslaunch {

/// A stream for each lane, as bare frames on a Unix socket whose other end does the same. It is for
/// a process and its own fork, which need no gRPC. Each stream must be listened to, or destroyed,
/// before the loop runs again. The last one takes the socket with it, and so whatever a peer
/// that has stopped reading has left unsent.
[[nodiscard]] Lanes OpenSocketLanes(boost::asio::io_context& io, UniqueFd socket);

}  // namespace dslaunch
