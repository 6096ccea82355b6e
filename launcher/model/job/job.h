#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/model/job/events.h"
#include "launcher/model/job/gathering.h"
#include "launcher/model/job/growth.h"
#include "launcher/model/job/health_checks.h"
#include "launcher/model/job/membership.h"
#include "launcher/model/job/restart_budget.h"
#include "launcher/model/job/restart_notes.h"
#include "launcher/model/job/stop_signals.h"
#include "launcher/model/job/supervisor.h"
#include "launcher/model/job/time_account.h"

namespace dslaunch {

/// The job's state machine. Events go in and actions come out; it does no I/O and reads no clock,
/// so the same events always give the same state. Those that are late, repeated or from another
/// attempt are harmless. Its times count from the job's beginning.
///
///   gathering --> attempt --> finished
///       ^------------' restart
class Job {
 public:
  /// `hosts` are the nodes that are expected, spares last.
  Job(JobPolicy policy, const std::vector<std::string>& hosts);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  [[nodiscard]] action::List Apply(const event::Event& event);

  /// What a journal must keep of the event that was just applied. Another Job that is given only
  /// those makes the same decisions, and their number does not grow with an attempt's length.
  [[nodiscard]] std::vector<event::Event> Sift(event::Event event);

  /// When it needs an event, if only an empty one.
  [[nodiscard]] std::optional<Clock::time_point> NextDeadline() const;

  /// The job so far, but for what only the owner knows. Final once Finish has been asked for.
  [[nodiscard]] v1::Report MakeReport() const;

  /// Whether it still waits for the outcome of that FindRendezvous.
  [[nodiscard]] bool AwaitsSearch(std::uint64_t search) const {
    return gathering_.IsSearch(search);
  }

  [[nodiscard]] bool IsPastTimeout() const {
    return policy_.timeout && now_ >= Clock::time_point(*policy_.timeout) + time_debugged_;
  }

  /// The latest attempt, or null before the first.
  [[nodiscard]] const AttemptState* Latest() const {
    return attempt_ ? &attempt_->State() : nullptr;
  }

 private:
  enum class Phase : std::uint8_t { kGathering, kAttempt, kFinished };

  void AdvanceTo(Clock::time_point now, Clock::time_point awake_since);
  void Handle(const event::Event& event);
  void OnNodeSaid(const event::Event::NodeSaid& said);
  void OnNodeInterrupted(const event::Event::NodeSaid& said);
  void OnFault(NodeId node, const NodeFault& fault);
  void OnRendezvousFound(std::uint64_t search);
  void Gather();
  void GrowIfDue();
  [[nodiscard]] bool MayRetry() const;

  void Cancel(const std::string& who, int signal);
  /// No attempt will follow.
  void Decide(const Failure& verdict, int signal);
  void GiveUpOnUnkillable();
  void ConcludeIfOver();
  void Restart(const Failure& failure);
  void Finish();

  [[nodiscard]] bool IsCurrent(Attempt attempt) const;
  [[nodiscard]] bool IsBusy(NodeId node) const;
  [[nodiscard]] std::optional<Clock::time_point> TimeoutAt() const;
  [[nodiscard]] bool IsBeingDebugged() const;
  [[nodiscard]] bool IsTimeoutHeld() const;
  [[nodiscard]] bool WouldRestart() const;

  JobPolicy policy_;
  action::List actions_;
  Hindsight hindsight_;
  bool was_due_ = false;  ///< At the latest event.
  bool has_ordered_ = false;
  bool was_stepping_ = false;              ///< Before it.
  std::optional<event::Event> last_step_;  ///< If no journal has it yet.
  Seating seating_;
  HealthChecks checks_{actions_};
  Growth growth_{checks_, actions_};
  Gathering gathering_;
  Membership membership_{{.policy = &policy_,
                          .seating = &seating_,
                          .checks = &checks_,
                          .gathering = &gathering_,
                          .growth = &growth_,
                          .actions = &actions_}};
  RestartBudget budget_;
  Clock::time_point now_;
  Phase phase_ = Phase::kGathering;
  std::optional<Supervisor> attempt_;
  std::vector<v1::AttemptReport> history_;  ///< Of the attempts that are over.
  std::set<NodeId> leaving_;                ///< To be dropped once their ranks have stopped.
  TimeAccount times_;
  RestartNotes restart_notes_;
  std::optional<NodeId> last_culprit_;
  event::Event::Debugging debugging_ = event::Event::NO_SESSION;
  Clock::duration time_debugged_{};  ///< It does not count towards --timeout.

  /// Why the job ends, once it is certain that no attempt will follow.
  std::optional<Failure> verdict_;
  /// Takes its place if that was a timeout which turns out to have cut nothing short.
  std::optional<Failure> later_verdict_;
  StopSignals stop_signals_;
};

}  // namespace dslaunch
