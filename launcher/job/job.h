#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/job/actions.h"
#include "launcher/job/attempt_state.h"
#include "launcher/job/failure.h"

namespace dslaunch {

struct JobPolicy {
  std::optional<Duration> timeout;
  Duration shutdown_timeout{};
};

/// The job's state machine. Events and time go in and actions come out; it does no I/O and reads
/// no clock. Events that are late, repeated or from another attempt are harmless.
///
///   gathering -> meeting -> running -> stopping -> killing -> finished
class Job {
 public:
  Job(JobPolicy policy, const std::vector<std::string>& hosts, Clock::time_point now);

  /// Call before each event, and at NextDeadline.
  void AdvanceTo(Clock::time_point now);
  [[nodiscard]] std::optional<Clock::time_point> NextDeadline() const;

  void OnNodeReady(NodeId node, const std::string& host, std::uint32_t rank_count);
  void OnNodeFault(NodeId node, const NodeFault& fault);
  /// For faults found together, so that they are reported together.
  void OnNodeFaults(const std::map<NodeId, NodeFault>& faults);
  /// The node's agent was sent a stop signal, by its user or by the system.
  void OnNodeInterrupted(NodeId node, int signal, bool by_user);
  void OnRendezvousFound(Attempt attempt);

  void OnRankStarted(Attempt attempt, NodeId node, const v1::RankStarted& start);
  void OnRankEnded(Attempt attempt, NodeId node, const v1::RankEnded& end);
  void OnNodeIdle(Attempt attempt, NodeId node);
  void OnOutputEnd(Attempt attempt, NodeId node);

  void OnStopSignal(int signal);
  /// Ends the job for a reason of the launcher's own.
  void Abort(const Failure& failure);

  [[nodiscard]] std::vector<action::Action> TakeActions();

  /// Complete once Finish has been asked for, but for what only the owner knows.
  [[nodiscard]] v1::Report MakeReport() const;

 private:
  enum class Phase : std::uint8_t {
    kGathering,
    kMeeting,
    kRunning,
    kStopping,
    kKilling,
    kFinished
  };

  struct Node {
    std::string host;
    std::optional<std::uint32_t> rank_count;  ///< Set once it is ready.
    std::optional<NodeFault> fault;
  };

  [[nodiscard]] bool IsCurrent(Attempt attempt) const;
  [[nodiscard]] bool IsStopping() const;
  [[nodiscard]] std::vector<Member> Members() const;
  void RecordFault(NodeId node, NodeFault fault);
  void Gather();
  void Cancel(const std::string& who, int signal);
  void Fail(const Failure& failure, int signal);
  void Kill();
  void GiveUpOnUnkillable();
  void FinishIfOver();
  void Finish();

  JobPolicy policy_;
  Clock::time_point started_at_;
  Clock::time_point now_;
  Phase phase_ = Phase::kGathering;
  std::optional<Clock::time_point> phase_ends_at_;
  std::vector<Node> nodes_;
  std::size_t undecided_nodes_;
  std::optional<AttemptState> attempt_;
  std::optional<Failure> failure_;
  Clock::time_point failed_at_;
  int outside_signal_ = 0;  ///< The signal behind the failure, if someone else may have sent it.
  std::vector<action::Action> actions_;
};

}  // namespace dslaunch
