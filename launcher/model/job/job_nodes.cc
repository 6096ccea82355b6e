// The part of Job that takes nodes in, checks them, takes them out and calls them back.
#include "launcher/model/job/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "launcher/base/errors.h"

namespace dslaunch {

void Job::OnNodeReady(const event::Event::NodeSaid& said) {
  const NodeId node = said.node();
  if (retries_.IsTrying(node)) {
    retries_.OnReturned(node, now_);
    seating_.ClearFault(node);
    actions_.emplace_back(action::Say{fmt::format("node {} is back", said.host())});
  }
  const v1::Ready& ready = said.message().ready();
  const auto seat = said.has_wanted_seat() ? std::optional(said.wanted_seat()) : std::nullopt;
  if (!seating_.MarkReady(node, said.host(), ready.rank_count(), seat)) return;
  OnHealth(said, ready.health());
  if (ready.health().failure().empty()) Welcome(said.host(), "joined");
}

void Job::OnHealth(const event::Event::NodeSaid& said, const v1::Health& health) {
  if (!health.failure().empty()) {
    OnCheckFailed(said, health);
    return;
  }
  const NodeId node = said.node();
  const v1::Health before = seating_.HealthOf(node);
  seating_.SetHealth(node, health);
  checks_.OnPassed(node);
  const bool has_new_doubt = before.doubt().empty() && !health.doubt().empty();
  if (has_new_doubt) {
    actions_.emplace_back(
        action::Warn{fmt::format("node {} may be unwell: {}", said.host(), health.doubt())});
  }
  if (!before.failure().empty()) {
    actions_.emplace_back(
        action::Say{fmt::format("node {} has passed its health check", said.host())});
    Welcome(said.host(), "passed its health check");
  } else if (has_new_doubt && seating_.IsSeated(node)) {
    gathering_.EndMeeting();
    Gather();
  } else {
    gathering_.OnCheckPassed(node);
  }
}

void Job::OnCheckFailed(const event::Event::NodeSaid& said, const v1::Health& health) {
  const NodeId node = said.node();
  if (checks_.OnFailed(node, now_)) {
    seating_.SetHealth(node, health);
    actions_.emplace_back(
        action::Warn{fmt::format("node {} failed a health check, and will get one more: {}",
                                 said.host(), health.failure())});
    if (seating_.IsSeated(node)) gathering_.EndMeeting();
  } else {
    OnFault(node, {.host = said.host(),
                   .reason = "set aside after two failed health checks: " + health.failure(),
                   .exit_code = exit_status::kLauncher});
  }
  Gather();
}

void Job::Welcome(const std::string& host, std::string_view how) {
  if (phase_ == Phase::kGathering) {
    Gather();
  } else if (phase_ == Phase::kAttempt && attempt_ && attempt_->IsUndisturbed() &&
             seating_.CanGrow() && !Latest()->HasSuccesses()) {
    attempt_->Suspect(MakeFailure(v1::Cause::RESIZE, 0, fmt::format("node {} {}", host, how)),
                      Blame::kUnclear);
  }
}

bool Job::TakeOut(NodeId node, NodeFault fault) {
  if (seating_.HasFault(node)) return false;
  checks_.Forget(node);
  fault.may_return =
      fault.may_return && fault.is_lost && (policy_.outlives_nodes || policy_.max_restarts > 0);
  if (fault.may_return && !retries_.OnLost(node, now_)) {
    fault.may_return = fault.is_lost = false;
    const std::string verdict =
        fmt::format("set aside after being lost {} times", Retries::kMostLosses);
    actions_.emplace_back(action::Warn{fmt::format("node {} is {}", fault.host, verdict)});
    fault.reason = verdict + ": " + fault.reason;
  }
  return seating_.MarkFaulty(node, fault);
}

void Job::Drop(NodeId node) {
  actions_.emplace_back(action::DropNode{node});
  retries_.OnDropped(node, now_);
}

void Job::RecallNodes() {
  if (verdict_ || phase_ == Phase::kFinished) return;
  checks_.StartDue(now_, LacksNodes());
  // The hold covers the leases, so that no new agent meets the ranks of an old one.
  if (MayRetry() && now_ >= gathering_.HeldUntil()) retries_.StartDue(now_, LacksNodes());
}

std::optional<Clock::time_point> Job::RecallDeadline() const {
  if (verdict_) return std::nullopt;
  const auto check = checks_.Deadline(LacksNodes());
  const auto retry = MayRetry() ? retries_.Deadline(LacksNodes()) : std::nullopt;
  if (!retry) return check;
  return std::min(std::max(*retry, gathering_.HeldUntil()),
                  check.value_or(Clock::time_point::max()));
}

bool Job::MayRetry() const {
  // While ranks are being stopped, it is not yet known whether the job goes on.
  return phase_ == Phase::kGathering ||
         (policy_.outlives_nodes && attempt_ && attempt_->IsUndisturbed());
}

void Job::ReportAbsentNodes(v1::Report& report) const {
  for (auto& [node, absent] : seating_.AbsentNodes()) {
    if (const std::string obstacle = retries_.Obstacle(node);
        !obstacle.empty() && obstacle != absent.reason()) {
      absent.mutable_reason()->append("; the latest try: " + obstacle);
    }
    if (phase_ == Phase::kFinished && absent.state() == v1::AbsentNode::RETRYING) {
      absent.set_state(v1::AbsentNode::LOST);
    }
    *report.add_absent_nodes() = std::move(absent);
  }
}

}  // namespace dslaunch
