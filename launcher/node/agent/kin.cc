#include "launcher/node/agent/kin.h"

#include <cstdint>
#include <utility>

namespace dslaunch {

Kin::Kin(boost::asio::io_context& io, Uplink& uplink, MakeParent make_parent)
    : io_(&io), uplink_(&uplink), make_parent_(std::move(make_parent)) {}

void Kin::Obey(const v1::FromCoordinator& order) {
  parent_.reset();
  if (order.has_referral()) {
    MoveTo(order.referral());
  } else if (make_parent_) {
    parent_ = make_parent_(*io_, uplink_->OpenTrunk(), order.appointment());
  }
}

void Kin::GiveUp(std::function<void()> done) {
  if (parent_) {
    parent_->GiveUp(std::move(done));
  } else {
    done();
  }
}

void Kin::MoveTo(const v1::Referral& parent) {
  dialer_.emplace(*io_, Credential::Parse(parent.credential()));
  dialer_->Dial(
      {.hosts = {parent.hosts().begin(), parent.hosts().end()},
       .port = static_cast<std::uint16_t>(parent.port())},
      [this](Connection connection) { uplink_->Connect(std::move(connection.socket)); },
      [](const DialFailure& /*failure*/) {});
}

}  // namespace dslaunch
