#include "launcher/model/job/membership.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

std::string DescribeFewerGpus(std::uint32_t count, std::uint32_t usual) {
  return fmt::format("it came back with {}, and had {}; see nvidia-smi", Count(count, "GPU"),
                     usual);
}

}  // namespace

std::optional<NodeFault> Membership::OnNodeSaid(const event::Event::NodeSaid& said,
                                                Clock::time_point now) {
  const v1::FromAgent& message = said.message();
  if (message.has_ready()) return OnReady(said, now);
  if (message.has_checked()) {
    gpus_[said.node()].latest = message.checked().gpu_count();
  } else if (!job_.checks->TakeAnswer(said.node(), message)) {
    job_.growth->OnAnswer(said);
  } else if (message.health().failure().empty()) {
    OnCheckPassed(said, message.health());
  } else {
    return OnCheckFailed(said, message.health(), now);
  }
  return std::nullopt;
}

std::optional<NodeFault> Membership::OnReady(const event::Event::NodeSaid& said,
                                             Clock::time_point now) {
  const NodeId node = said.node();
  GpuCounts& gpus = gpus_[node];
  if (retries_.IsTrying(node)) {
    // Its own check cannot tell, since a new agent plans with the GPUs that are left.
    if (gpus.latest < gpus.usual) {
      return NodeFault{.reason = DescribeFewerGpus(gpus.latest, gpus.usual)};
    }
    retries_.OnReturned(node, now);
    job_.seating->ClearFault(node);
    job_.actions->emplace_back(action::Say{fmt::format("node {} is back", said.host())});
  }
  const v1::Ready& ready = said.message().ready();
  const auto seat = said.has_wanted_seat() ? std::optional(said.wanted_seat()) : std::nullopt;
  if (job_.policy->is_open && !gpus.name && !job_.seating->HasFault(node)) {
    const JoinedName name(said.host(), seat);
    if (auto fault = Rejoin(name, gpus.latest)) return fault;
    gpus.name = name;
  }
  if (!job_.seating->MarkReady(node, said.host(), ready.rank_count(), seat)) return std::nullopt;
  gpus.usual = gpus.latest;
  if (!ready.health().failure().empty()) return OnCheckFailed(said, ready.health(), now);
  OnCheckPassed(said, ready.health());
  job_.growth->OnArrival(fmt::format("node {} joined", said.host()));
  return std::nullopt;
}

std::optional<NodeFault> Membership::Rejoin(const JoinedName& name, std::uint32_t gpu_count) {
  std::multiset<std::uint32_t>& counts = gpus_of_leavers_[name];
  if (counts.empty()) return std::nullopt;
  if (gpu_count < *counts.begin()) {
    return NodeFault{.host = name.first,
                     .reason = DescribeFewerGpus(gpu_count, *counts.begin()),
                     .exit_code = exit_status::kLauncher};
  }
  counts.erase(std::prev(counts.upper_bound(gpu_count)));
  return std::nullopt;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the job.
void Membership::OnCheckPassed(const event::Event::NodeSaid& said, const v1::Health& health) {
  const NodeId node = said.node();
  const v1::Health before = job_.seating->HealthOf(node);
  job_.seating->SetHealth(node, health);
  job_.checks->OnPassed(node);
  const bool has_new_doubt = before.doubt().empty() && !health.doubt().empty();
  if (has_new_doubt) {
    job_.actions->emplace_back(
        action::Warn{fmt::format("node {} may be unwell: {}", said.host(), health.doubt())});
  }
  if (!before.failure().empty()) {
    job_.actions->emplace_back(
        action::Say{fmt::format("node {} has passed its health check", said.host())});
    job_.growth->OnArrival(fmt::format("node {} passed its health check", said.host()));
  } else if (has_new_doubt && job_.seating->IsSeated(node)) {
    job_.gathering->EndMeeting();
  } else {
    job_.gathering->OnCheckPassed(node);
  }
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the job.
std::optional<NodeFault> Membership::OnCheckFailed(const event::Event::NodeSaid& said,
                                                   const v1::Health& health,
                                                   Clock::time_point now) {
  const NodeId node = said.node();
  if (!job_.checks->OnFailed(node, now)) {
    return NodeFault{.host = said.host(),
                     .reason = "set aside after two failed health checks: " + health.failure(),
                     .exit_code = exit_status::kLauncher};
  }
  job_.seating->SetHealth(node, health);
  job_.actions->emplace_back(action::Warn{fmt::format(
      "node {} failed a health check, and will get one more: {}", said.host(), health.failure())});
  if (job_.seating->IsSeated(node)) job_.gathering->EndMeeting();
  return std::nullopt;
}

bool Membership::FailTry(NodeId node, const std::string& reason, Clock::time_point now) {
  if (!retries_.IsTrying(node)) return false;
  retries_.OnTryFailed(node, reason);
  Drop(node, now);
  return true;
}

bool Membership::TakeOut(NodeId node, NodeFault fault, Clock::time_point now) {
  if (job_.seating->HasFault(node)) return false;
  job_.checks->Forget(node);
  if (const GpuCounts& gpus = gpus_[node]; gpus.name)
    gpus_of_leavers_[*gpus.name].insert(gpus.usual);
  fault.may_return = fault.may_return && fault.is_lost &&
                     (job_.policy->outlives_nodes || job_.policy->max_restarts > 0);
  if (fault.may_return && !retries_.OnLost(node, now)) {
    fault.may_return = fault.is_lost = false;
    const std::string verdict =
        fmt::format("set aside after being lost {} times", Retries::kMostLosses);
    job_.actions->emplace_back(action::Warn{fmt::format("node {} is {}", fault.host, verdict)});
    fault.reason = verdict + ": " + fault.reason;
  }
  return job_.seating->MarkFaulty(node, fault);
}

void Membership::Drop(NodeId node, Clock::time_point now) {
  job_.actions->emplace_back(action::DropNode{node});
  retries_.OnDropped(node, now);
  gpus_[node].latest = 0;
}

void Membership::Recall(Clock::time_point now, bool may_retry) {
  job_.checks->StartDue(now, LacksNodes());
  // The hold covers the leases, so that no new agent meets the ranks of an old one.
  if (may_retry && now >= job_.gathering->HeldUntil()) retries_.StartDue(now, LacksNodes());
}

std::optional<Clock::time_point> Membership::Deadline(bool may_retry) const {
  const auto check = job_.checks->Deadline(LacksNodes());
  const auto retry = may_retry ? retries_.Deadline(LacksNodes()) : std::nullopt;
  if (!retry) return check;
  return std::min(std::max(*retry, job_.gathering->HeldUntil()),
                  check.value_or(Clock::time_point::max()));
}

void Membership::Complete(v1::Report& report) const {
  for (auto& [node, absent] : job_.seating->AbsentNodes()) {
    if (const std::string obstacle = retries_.Obstacle(node);
        !obstacle.empty() && obstacle != absent.reason()) {
      absent.mutable_reason()->append("; the latest try: " + obstacle);
    }
    if (report.status() != v1::Report::RUNNING && absent.state() == v1::AbsentNode::RETRYING) {
      absent.set_state(v1::AbsentNode::LOST);
    }
    *report.add_absent_nodes() = std::move(absent);
  }
}

}  // namespace dslaunch
