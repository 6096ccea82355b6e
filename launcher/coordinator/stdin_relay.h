#pragma once

#include <deque>
#include <optional>
#include <string>

#include "launcher/coordinator/fleet.h"
#include "launcher/coordinator/stdin_reader.h"

namespace dslaunch {

/// Carries our stdin to one rank, no faster than it reads. After a restart it goes on from where
/// it was.
class StdinRelay {
 public:
  StdinRelay(boost::asio::io_context& io, Fleet& fleet) : io_(&io), fleet_(&fleet) {}

  /// The reading rank has started on this node. Nothing is read before the first call.
  void Connect(NodeId node, Attempt attempt);
  void Disconnect() { node_.reset(); }
  void OnAcknowledged(NodeId node);

 private:
  void Pump();

  boost::asio::io_context* io_;
  Fleet* fleet_;
  std::optional<NodeId> node_;
  Attempt attempt_ = 0;
  std::deque<std::string> unsent_;
  bool has_ended_ = false;
  std::optional<StdinReader> reader_;
};

}  // namespace dslaunch
