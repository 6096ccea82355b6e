#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"

// A knock is a probe without TLS, at an address that other nodes' probes have already proved. The
// listener says the first half of a secret, and the knocker the second. It shows that one more
// node gets there, and which address it then has.
namespace dslaunch {

class KnockListener {
 public:
  /// `on_knocker` hears the address that each came from. Throws ListenError.
  KnockListener(boost::asio::io_context& io, std::string secret,
                std::function<void(const std::string&)> on_knocker);

  [[nodiscard]] std::uint16_t Port() const;

 private:
  using Visitor = std::list<WatchedFd>::iterator;

  void Accept();
  void Hear(Visitor visitor);

  boost::asio::io_context* io_;
  std::string secret_;
  std::function<void(const std::string&)> on_knocker_;
  WatchedFd socket_;
  Timer retry_;
  std::list<WatchedFd> visitors_;  ///< The oldest first.
};

class Knocker {
 public:
  /// `done` runs once, later, with a result that has a path if the knock was answered.
  Knocker(boost::asio::io_context& io, v1::Probe order, std::function<void(v1::Probed)> done);

 private:
  void Hear();
  void Finish(bool was_answered);

  v1::Probe order_;
  std::function<void(v1::Probed)> done_;
  std::optional<WatchedFd> socket_;
  bool has_replied_ = false;
  Timer deadline_;
};

}  // namespace dslaunch
