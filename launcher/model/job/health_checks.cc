#include "launcher/model/job/health_checks.h"

namespace dslaunch {

std::set<NodeId> HealthChecks::Require(const std::vector<NodeId>& nodes) {
  std::set<NodeId> unchecked;
  std::vector<NodeId> unasked;
  for (const NodeId node : nodes) {
    if (passed_.contains(node)) continue;
    unchecked.insert(node);
    if (!asked_.contains(node)) unasked.push_back(node);
  }
  Ask(std::move(unasked));
  return unchecked;
}

bool HealthChecks::TakeAnswer(NodeId node, const v1::FromAgent& answer) {
  const auto asked = asked_.find(node);
  if (asked == asked_.end() || asked->second != answer.question()) return false;
  asked_.erase(asked);
  return true;
}

bool HealthChecks::OnFailed(NodeId node, Clock::time_point now) {
  const bool is_first = failed_at_.emplace(node, now).second;
  if (is_first) resting_.emplace(now, node);
  return is_first;
}

void HealthChecks::Forget(NodeId node) {
  asked_.erase(node);
  passed_.erase(node);
  if (const auto failed = failed_at_.find(node); failed != failed_at_.end()) {
    resting_.erase({failed->second, node});
  }
}

std::optional<Clock::time_point> HealthChecks::Deadline(bool is_urgent) const {
  if (resting_.empty()) return std::nullopt;
  return resting_.begin()->first + (is_urgent ? kUrgentPause : kPause);
}

void HealthChecks::StartDue(Clock::time_point now, bool is_urgent) {
  std::vector<NodeId> due;
  while (now >= Deadline(is_urgent).value_or(Clock::time_point::max())) {
    due.push_back(resting_.begin()->second);
    resting_.erase(resting_.begin());
  }
  Ask(std::move(due));
}

void HealthChecks::Ask(std::vector<NodeId> nodes) {
  if (nodes.empty()) return;
  ++question_;
  for (const NodeId node : nodes) asked_[node] = question_;
  actions_->emplace_back(action::CheckNodes{.question = question_, .nodes = std::move(nodes)});
}

}  // namespace dslaunch
