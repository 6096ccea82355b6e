#include "launcher/coordinator/stdin_relay.h"

#include <unistd.h>

#include <utility>

namespace dslaunch {

void StdinRelay::Connect(NodeId node, Attempt attempt) {
  node_ = node;
  attempt_ = attempt;
  if (has_ended_ && unsent_.empty()) unsent_.emplace_back();
  if (!reader_) {
    reader_.emplace(*io_, [this](std::string block) {
      has_ended_ = block.empty();
      unsent_.push_back(std::move(block));
      Pump();
    });
  }
  Pump();
}

void StdinRelay::OnAcknowledged(NodeId node) {
  if (node == node_) Pump();
}

void StdinRelay::Pump() {
  constexpr std::size_t kWindow = 128U << 10U;
  if (!node_) return;
  for (std::string& block : std::exchange(unsent_, {})) {
    v1::FromCoordinator message;
    message.set_attempt(attempt_);
    message.mutable_input()->set_data(std::move(block));
    message.mutable_input()->set_typed(::isatty(STDIN_FILENO) != 0);
    fleet_->Send(*node_, Lane::kLogs, std::move(message));
  }
  if (fleet_->UnacknowledgedBytes(*node_, Lane::kLogs) < kWindow) reader_->Request();
}

}  // namespace dslaunch
