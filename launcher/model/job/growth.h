#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "launcher/model/job/actions.h"
#include "launcher/model/job/attempt_state.h"
#include "launcher/model/job/events.h"
#include "launcher/model/job/failure.h"
#include "launcher/model/job/health_checks.h"

namespace dslaunch {

/// Says when a healthy attempt is to be stopped for a larger one: only once each of its nodes has
/// said that it would start ranks again.
class Growth {
 public:
  Growth(HealthChecks& checks, action::List& actions) : checks_(&checks), actions_(&actions) {}

  /// A node can take a seat. `news` reads like "node a joined".
  void OnArrival(std::string news) { arrival_ = std::move(news); }
  void OnAnswer(const event::Event::NodeSaid& said);

  /// While the attempt could grow, call after each event. Returns the cause to stop it with.
  [[nodiscard]] std::optional<Failure> Review(const AttemptState& attempt);
  /// Otherwise call this. The nodes will be asked afresh.
  void Hold() { question_.reset(); }

 private:
  HealthChecks* checks_;
  action::List* actions_;
  std::string arrival_;  ///< The latest. Empty if it has been turned down.
  std::optional<std::uint64_t> question_;
  std::set<NodeId> unanswered_;
};

}  // namespace dslaunch
