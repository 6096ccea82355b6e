#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "launcher/node/agent/uplink.h"
#include "launcher/wire/streams/parent.h"
#include "launcher/wire/tls/dialer.h"

namespace dslaunch {

/// An agent's place in the tree. As a child it moves to the parent that it is referred to; if that
/// connection fails, the uplink goes back to its own route.
class Kin {
 public:
  /// `uplink` is not used before the first order.
  Kin(boost::asio::io_context& io, Uplink& uplink, MakeParent make_parent);

  /// Takes an appointment or a referral.
  void Obey(const v1::FromCoordinator& order);

  /// Lets go of any children. They belong to an earlier coordinator's tree, and must find the new
  /// one.
  void Disband() { parent_.reset(); }

  /// The uplink is lost. Calls back once any children have been told.
  void GiveUp(std::function<void()> done);

 private:
  void MoveTo(const v1::Referral& parent);

  boost::asio::io_context* io_;
  Uplink* uplink_;
  MakeParent make_parent_;
  std::unique_ptr<Parent> parent_;
  std::optional<Dialer> dialer_;
};

}  // namespace dslaunch
