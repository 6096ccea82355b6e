#pragma once

#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "dslaunch/v1/tree.pb.h"
#include "launcher/wire/streams/trunk.h"

namespace dslaunch {

/// The coordinator's end of the trunks from one parent, one for each lane. Any event may destroy
/// it.
class BranchTrunk {
 public:
  struct Events {
    std::function<void(Lane, std::unique_ptr<PacketStream>)> on_stream;
    std::function<void(const v1::FromParent&)> on_news;
    std::function<void()> on_closed;
  };

  BranchTrunk(boost::asio::io_context& io, Events events) : io_(&io), events_(std::move(events)) {}

  /// Returns whether that was the last lane to come.
  bool Attach(Lane lane, std::unique_ptr<PacketStream> stream);

  /// Only once every lane has come.
  void Tell(const v1::ToParent& order);

 private:
  boost::asio::io_context* io_;
  Events events_;
  std::map<Lane, Trunk> trunks_;
};

}  // namespace dslaunch
