#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/model/job/actions.h"
#include "launcher/model/job/attempt_state.h"
#include "launcher/model/job/failure.h"
#include "launcher/model/job/policy.h"
#include "launcher/model/job/restart_budget.h"
#include "launcher/model/job/seating.h"
#include "launcher/model/job/stop_signals.h"

namespace dslaunch {

/// The job's state machine. Events and time go in and actions come out; it does no I/O and reads
/// no clock. Events that are late, repeated or from another attempt are harmless.
///
///   gathering -> meeting -> running -> [awaiting culprit | reading stacks] -> stopping -> killing
///       ^                                                                        |
///       +------------------------- restart --------------------------------------+--> finished
class Job {
 public:
  /// `hosts` are the nodes that are expected, spares last.
  Job(JobPolicy policy, const std::vector<std::string>& hosts, Clock::time_point now);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Call before each event, and at NextDeadline.
  void AdvanceTo(Clock::time_point now);
  [[nodiscard]] std::optional<Clock::time_point> NextDeadline() const;

  void OnNodeReady(NodeId node, const std::string& host, std::uint32_t rank_count,
                   std::optional<std::uint32_t> wanted_seat = {});
  /// Faults that are found together are reported together.
  void OnNodeFaults(const std::map<NodeId, NodeFault>& faults);
  /// The node's agent was sent a stop signal, by its user or by the system. Its ranks still run.
  void OnNodeInterrupted(NodeId node, const std::string& host, int signal, bool by_user);
  void OnRendezvousFound(std::uint64_t search);

  void OnRankStarted(Attempt attempt, NodeId node, const v1::RankStarted& start);
  void OnRankEnded(Attempt attempt, NodeId node, const v1::RankEnded& end);
  void OnActivity(Attempt attempt, NodeId node, const v1::Activity& activity);
  void OnRemark(Attempt attempt, NodeId node, const v1::Remark& remark);
  void OnStacksRead(Attempt attempt, std::optional<Rank> odd_rank, const std::string& text);
  void OnNodeIdle(Attempt attempt, NodeId node);
  void OnOutputEnd(Attempt attempt, NodeId node);

  void OnStopSignal(int signal);
  /// Ends the job, without a restart, for a reason of the launcher's own.
  void Abort(const Failure& failure);
  /// The launcher was paused until then, so the silence was its own. Call it before AdvanceTo.
  void ExcuseSilenceUntil(Clock::time_point time) {
    last_activity_ = std::max(last_activity_, time);
  }

  [[nodiscard]] std::vector<action::Action> TakeActions();

  /// The job so far, but for what only the owner knows. Final once Finish has been asked for.
  [[nodiscard]] v1::Report MakeReport() const;

  /// The latest attempt, if there has been one.
  [[nodiscard]] const std::optional<AttemptState>& Latest() const { return attempt_; }

 private:
  enum class Phase : std::uint8_t {
    kGathering,
    kMeeting,
    kRunning,
    kAwaitingCulprit,
    kReadingStacks,
    kStopping,
    kKilling,
    kFinished,
  };

  [[nodiscard]] bool HasRanks() const;
  [[nodiscard]] bool IsCurrent(Attempt attempt) const;
  [[nodiscard]] std::optional<Clock::time_point> PhaseDeadline() const;
  [[nodiscard]] std::optional<Clock::time_point> JobDeadline() const;
  [[nodiscard]] bool WouldRestart() const;
  void Enter(Phase phase, std::optional<Clock::time_point> until = {});
  void Say(std::string text, bool is_warning = false);

  // job_start.cc: from nodes to a running attempt.
  void RecordFault(NodeId node, const NodeFault& fault);
  void Gather();
  void Meet();
  void GiveUpGathering();

  // job_end.cc: from a failure to a restart or the end.
  void OnPhaseDeadline();
  void OnSilence();
  void GiveUpOnBackgroundWork();
  void Suspect(Failure failure, Blame blame);
  void Cancel(const std::string& who, int signal);
  void Decide(const Failure& verdict, int signal);
  void Stop(int signal);
  void GiveUpOnUnkillable();
  void ConcludeIfOver();
  void Restart(const Failure& failure);
  void Finish();

  JobPolicy policy_;
  Seating seating_;
  RestartBudget budget_;
  Clock::time_point started_at_;
  Clock::time_point now_;
  Phase phase_ = Phase::kGathering;
  std::optional<Clock::time_point> phase_ends_at_;

  Clock::time_point gathering_since_;
  Clock::time_point not_before_;  ///< For the next attempt: lost nodes' leases, and the back-off.
  std::optional<Clock::time_point> enough_nodes_since_;
  std::uint64_t search_ = 0;
  std::vector<Member> meeting_;
  std::set<NodeId> leaving_;  ///< To be dropped once their ranks have stopped.

  std::optional<AttemptState> attempt_;
  Clock::time_point last_activity_;  ///< Of a rank, so it stands still once all have succeeded.
  std::map<v1::Remark::BodyCase, std::set<NodeId>> remarks_said_;
  bool has_hinted_ = false;
  std::optional<NodeId> last_culprit_;
  std::vector<v1::AttemptReport> history_;  ///< Of the attempts that are over.

  /// Why the job ends, once it is certain that no attempt will follow.
  std::optional<Failure> verdict_;
  /// Takes its place if that was a timeout which turns out to have cut nothing short.
  std::optional<Failure> later_verdict_;
  StopSignals stop_signals_;
  std::vector<action::Action> actions_;
};

}  // namespace dslaunch
