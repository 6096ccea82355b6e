#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/model/diagnosis/stall_watch.h"
#include "launcher/model/job/actions.h"
#include "launcher/model/job/attempt_state.h"
#include "launcher/model/job/events.h"
#include "launcher/model/job/inquest.h"
#include "launcher/model/job/policy.h"

namespace dslaunch {

/// What watching the ranks has led to in the present event. A replay is told, as it has not
/// watched.
struct Hindsight {
  bool is_replay = false;
  event::Event::Findings findings;
};

/// Watches one attempt's ranks, finds out why they have to stop, and stops them.
///
///   running -> [awaiting culprit] -> [reading stacks] -> stopping -> killing
class Supervisor {
 public:
  /// What has run out of time, if it is for the whole job to deal with.
  enum class Overdue : std::uint8_t { kNothing, kBackgroundWork, kKilledProcesses };

  Supervisor(const JobPolicy& policy, action::List& actions, Hindsight& hindsight, Attempt number,
             std::vector<Member> members, Clock::time_point now);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  /// A job gets one hint at silence, whichever attempt earns it.
  [[nodiscard]] bool HasHinted() const { return has_hinted_; }
  void ForgoHint() { has_hinted_ = true; }

  [[nodiscard]] AttemptState& State() { return state_; }
  [[nodiscard]] const AttemptState& State() const { return state_; }
  [[nodiscard]] bool IsUndisturbed() const { return phase_ == Phase::kRunning; }
  [[nodiscard]] bool IsStepping() const {
    return rhythm_.CurrentStage() == Rhythm::Stage::kStepping;
  }
  /// The ranks have been asked to stop, and not yet been killed.
  [[nodiscard]] bool IsInGrace() const { return phase_ == Phase::kStopping; }

  /// Call before anything else at each moment. Silence before `awake_since` was the launcher's.
  [[nodiscard]] Overdue AdvanceTo(Clock::time_point now, Clock::time_point awake_since);
  [[nodiscard]] std::optional<Clock::time_point> Deadline() const;

  void OnNodeSaid(NodeId node, const v1::FromAgent& message);
  void OnStacksRead(const event::Event::StacksRead& read);

  /// Records a possible cause, and stops the ranks once no better one is to be expected.
  void Suspect(Failure failure, Blame blame);
  /// The job is ending, so what fails from now on does so because of that.
  void Cancel(int signal);
  void Stop(int signal);

  /// Settles the cause of an attempt that is over.
  void Conclude(bool was_debugged);

 private:
  enum class Phase : std::uint8_t {
    kRunning,
    kAwaitingCulprit,
    kReadingStacks,
    kStopping,
    kKilling,
  };

  void OnRankEnded(NodeId node, const v1::RankEnded& end);
  void OnActivity(NodeId node, const v1::Activity& activity);
  void OnRemark(NodeId node, const v1::Remark& remark);
  void Watch();
  void OnGlance(const v1::Surveyed& found);
  void CatchUpWithRhythm();
  void OnSilence(const v1::Cause& cause);
  void OnDeadlock(const v1::Cause& cause);
  void SuspectHang(const v1::Cause& cause);
  void ReadStacks(v1::Survey::Kind kind);
  [[nodiscard]] bool HasOnlyVictims() const {
    return state_.Cause() && IsVictim(state_.BlameOfCause());
  }
  void Enter(Phase phase, Duration at_most);

  const JobPolicy* policy_;
  action::List* actions_;
  Hindsight* hindsight_;
  AttemptState state_;
  Clock::time_point now_;
  Phase phase_ = Phase::kRunning;
  Clock::time_point phase_ends_at_;
  Rhythm rhythm_;  ///< Of the ranks, so it stands still once all have succeeded.
  StallWatch stalls_;
  Inquest inquest_;
  std::map<v1::Remark::BodyCase, std::set<NodeId>> remarks_said_;
  bool has_hinted_ = false;
  bool is_cancelled_ = false;
};

}  // namespace dslaunch
