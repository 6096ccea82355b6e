#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"
#include "launcher/wire/tls/dialer.h"
#include "launcher/wire/tls/listener.h"

// Nodes find out which addresses really connect by trying them. A connection alone proves little,
// as Docker's bridge has the same address on every node, so the listener must hold the job's
// credential and then say which node it is.
namespace dslaunch {

/// Equal on two machines only if they share a network stack.
[[nodiscard]] std::string NetworkId();

/// This node's addresses, the likeliest to suit other nodes first.
[[nodiscard]] std::vector<v1::Address> ListOwnAddresses(bool loopback_only);

/// `on_prober` hears the address that each probe came from, which NAT may have changed.
[[nodiscard]] std::unique_ptr<Listener> ListenForProbes(
    boost::asio::io_context& io, const v1::Listen& order,
    std::function<void(const std::string&)> on_prober);

[[nodiscard]] SharedCredential ParseProbeCredential(std::string_view text);

/// Tries every address of every target.
class Prober {
 public:
  Prober(boost::asio::io_context& io, v1::Probe order, const SharedCredential& credential,
         std::function<void(v1::Probed)> done);

 private:
  struct Try {
    int target;
    std::string host;
    std::unique_ptr<Dialer> dialer;
    std::unique_ptr<WatchedFd> socket;
  };
  using Tries = std::list<Try>;

  void ReadName(Tries::iterator attempt, v1::Probed::Path path);
  void Fail(Tries::iterator attempt, const std::string& why);
  void Conclude(Tries::iterator attempt);
  void Finish();

  v1::Probe order_;
  std::function<void(v1::Probed)> done_;
  v1::Probed results_;
  Tries open_;
  Tries concluded_;  ///< Kept, because a dialer must outlive its own callback.
  Timer deadline_;
  bool hurrying_ = false;
};

}  // namespace dslaunch
