#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "launcher/wire/streams/route.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {

struct DialIn {
  std::vector<std::string> hosts;  ///< The coordinator's names or addresses, the likeliest first.
  std::uint16_t port = 0;
  SharedCredential credential;
};

/// A route that dials the coordinator's Listener. It fails on a wrong key, and when the
/// coordinator closed its connection and now refuses new ones; all else is left to the lease.
[[nodiscard]] std::unique_ptr<Route> MakeDialRoute(boost::asio::io_context& io, DialIn target);

}  // namespace dslaunch
