#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launcher/base/types.h"
#include "launcher/wire/streams/packet_stream.h"

namespace dslaunch {

/// What an agent does for its children in a tree: it starts them or lets them dial in, and carries
/// their lanes. It keeps nothing that they need, so destroying it only breaks their connections.
class Parent {
 public:
  Parent() = default;
  Parent(const Parent&) = delete;
  Parent& operator=(const Parent&) = delete;
  virtual ~Parent() = default;

  /// Tells the children that the coordinator seems to be gone, and calls back a moment later.
  virtual void GiveUp(std::function<void()> done) = 0;
};

/// `trunk` is a second set of streams to the coordinator, on which nothing has been said.
using MakeParent = std::function<std::unique_ptr<Parent>(boost::asio::io_context&, Lanes trunk,
                                                         const std::string& appointment)>;

}  // namespace dslaunch
