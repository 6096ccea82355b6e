#include "launcher/model/job/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"

namespace dslaunch {

Job::Job(JobPolicy policy, const std::vector<std::string>& hosts, Clock::time_point now)
    : policy_(std::move(policy)),
      seating_(policy_.max_nodes, hosts),
      budget_(policy_),
      started_at_(now),
      now_(now),
      gathering_since_(now),
      not_before_(now) {}

void Job::AdvanceTo(Clock::time_point now) {
  now_ = now;
  if (const auto deadline = JobDeadline(); deadline && now >= *deadline) {
    Abort(MakeFailure(
        v1::Cause::TIMEOUT, exit_status::kTimeout,
        fmt::format("timed out after {} (--timeout)", FormatDuration(*policy_.timeout))));
  }
  if (const auto deadline = PhaseDeadline(); deadline && now >= *deadline) OnPhaseDeadline();
}

std::optional<Clock::time_point> Job::NextDeadline() const {
  const auto job = JobDeadline();
  const auto phase = PhaseDeadline();
  if (job && phase) return std::min(*job, *phase);
  return job ? job : phase;
}

void Job::OnRankStarted(Attempt attempt, NodeId node, const v1::RankStarted& start) {
  if (IsCurrent(attempt)) attempt_->RecordStart(node, start, now_);
}

void Job::OnActivity(Attempt attempt, NodeId node, const v1::Activity& activity) {
  if (!IsCurrent(attempt)) return;
  if (phase_ == Phase::kRunning && !attempt_->HasSucceeded()) last_activity_ = now_;
  for (const auto& [rank, progress] : activity.progress()) {
    attempt_->RecordProgress(node, rank, progress, now_);
  }
}

void Job::OnRemark(Attempt attempt, NodeId node, const v1::Remark& remark) {
  if (!IsCurrent(attempt) || !attempt_->HasProcesses(node)) return;
  const std::string& host = attempt_->HostOf(node);
  std::string text;
  if (remark.has_work_awaited()) {
    attempt_->RecordWork(node, remark.work_awaited());
    text = fmt::format("waiting for background work on {}: {} (--background-timeout is {})", host,
                       remark.work_awaited(), FormatDuration(policy_.background_timeout));
  } else if (remark.has_idle_helpers()) {
    attempt_->RecordWork(node, "");
    text = fmt::format("ending what the ranks left idle on {}: {}", host, remark.idle_helpers());
  } else if (remark.has_held_signal()) {
    text = fmt::format("holding {} on {} until the ranks have a handler for it",
                       SignalName(remark.held_signal()), host);
  } else if (remark.has_work_cut_short()) {
    attempt_->RecordWorkCutShort(node, remark.work_cut_short());
  } else if (remark.has_stalled_keeper()) {
    attempt_->RecordSetback(
        fmt::format("dslaunch's keeper process on {} {}.", host, remark.stalled_keeper()));
  }
  // The nodes of a large job all say the same.
  constexpr std::size_t kMostNodes = 4;
  std::set<NodeId>& said = remarks_said_[remark.body_case()];
  if (!text.empty() && said.size() < kMostNodes && said.insert(node).second) Say(std::move(text));
}

std::vector<action::Action> Job::TakeActions() { return std::exchange(actions_, {}); }

v1::Report Job::MakeReport() const {
  v1::Report report;
  if (phase_ != Phase::kFinished) {
    report.set_status(v1::Report::RUNNING);
  } else if (verdict_) {
    report = ReportOf(*verdict_);
  } else {
    report.set_status(v1::Report::SUCCEEDED);
  }
  report.set_seconds(Seconds(now_ - started_at_));
  report.set_node_count(policy_.max_nodes);
  if (!attempt_) return report;

  const v1::AttemptReport latest = attempt_->MakeReport(now_);
  report.set_attempts(latest.attempt());
  report.set_node_count(latest.node_count());
  report.set_world_size(latest.world_size());
  for (v1::RankReport& rank : attempt_->RanksAsOf(now_)) *report.add_ranks() = std::move(rank);
  for (const std::string& host : seating_.SpareHosts()) report.add_spares(host);
  report.mutable_history()->Assign(history_.begin(), history_.end());
  if (HasRanks()) *report.add_history() = latest;
  return report;
}

bool Job::HasRanks() const { return phase_ >= Phase::kRunning && phase_ < Phase::kFinished; }

bool Job::IsCurrent(Attempt attempt) const { return HasRanks() && attempt_->Number() == attempt; }

std::optional<Clock::time_point> Job::PhaseDeadline() const {
  if (phase_ != Phase::kRunning) return phase_ends_at_;
  if (attempt_->HasSucceeded()) return last_activity_ + policy_.background_timeout;
  if (has_hinted_) return std::nullopt;
  return last_activity_ + policy_.hang_timeout.value_or(kSilenceHint);
}

std::optional<Clock::time_point> Job::JobDeadline() const {
  if (!policy_.timeout || verdict_ || phase_ == Phase::kFinished) return std::nullopt;
  return started_at_ + *policy_.timeout;
}

void Job::Enter(Phase phase, std::optional<Clock::time_point> until) {
  phase_ = phase;
  phase_ends_at_ = until;
}

void Job::Say(std::string text, bool is_warning) {
  actions_.emplace_back(action::Announce{.text = std::move(text), .is_warning = is_warning});
}

}  // namespace dslaunch
