#include "launcher/model/job/retries.h"

#include <algorithm>
#include <ranges>

namespace dslaunch {

bool Retries::OnLost(NodeId node, Clock::time_point now) {
  Record& record = records_[node];
  if (now - record.returned_at >= kSteadyAfter) record.losses = 0;
  if (++record.losses >= kMostLosses) return false;
  absent_[node] = Absence();
  return true;
}

void Retries::OnDropped(NodeId node, Clock::time_point now) {
  const auto found = absent_.find(node);
  if (found == absent_.end()) return;
  Absence& absence = found->second;
  if (absence.is_trying) absence.pause = std::min(absence.pause * 2, kLongestPause);
  absence.is_trying = false;
  absence.paused_at = now;
}

bool Retries::IsTrying(NodeId node) const {
  const auto found = absent_.find(node);
  return found != absent_.end() && found->second.is_trying;
}

void Retries::OnReturned(NodeId node, Clock::time_point now) {
  absent_.erase(node);
  records_[node].returned_at = now;
}

std::string Retries::Obstacle(NodeId node) const {
  const auto found = absent_.find(node);
  return found == absent_.end() ? "" : found->second.obstacle;
}

std::optional<Clock::time_point> Retries::Deadline(bool is_urgent) const {
  std::optional<Clock::time_point> first;
  for (const Absence& absence : std::views::values(absent_)) {
    const auto due = absence.Due(is_urgent);
    if (due && (!first || *due < *first)) first = due;
  }
  return first;
}

void Retries::StartDue(Clock::time_point now, bool is_urgent) {
  for (auto& [node, absence] : absent_) {
    if (const auto due = absence.Due(is_urgent); !due || now < *due) continue;
    absence.paused_at.reset();
    absence.is_trying = true;
    actions_->emplace_back(action::RetryNode{node});
  }
}

std::optional<Clock::time_point> Retries::Absence::Due(bool is_urgent) const {
  if (!paused_at) return std::nullopt;
  return *paused_at + (is_urgent ? std::min(pause, kLongestUrgentPause) : pause);
}

}  // namespace dslaunch
