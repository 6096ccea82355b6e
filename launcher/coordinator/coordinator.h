#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/chronicle.pb.h"
#include "launcher/coordinator/attempt_service.h"
#include "launcher/coordinator/council/journal.h"
#include "launcher/coordinator/council/recruiter.h"
#include "launcher/coordinator/council/scribe.h"
#include "launcher/coordinator/kit_relay.h"
#include "launcher/coordinator/node_directory.h"
#include "launcher/coordinator/surveys.h"
#include "launcher/model/job/job.h"

namespace dslaunch {

/// Runs a job: turns what the agents say into the state machine's events, and its actions into
/// messages. The description and the console must outlive it.
class Coordinator {
 public:
  /// For a job that outlives its coordinator, else null. They must outlive this one.
  struct Continuity {
    Journal* journal;
    Recruiter* recruiter;
  };

  /// None hears of what an earlier coordinator has seen.
  struct Listeners {
    /// With the job as it was then. The last failure and the end are for `on_finished` to tell.
    std::function<void(v1::Happening, v1::Report)> on_happening;
    std::function<void(Rank, const v1::Progress&)> on_progress;
    /// Nothing of the job is left.
    std::function<void(v1::Report)> on_finished;
  };

  /// It carries on from where the journal ends.
  Coordinator(boost::asio::io_context& io, const JobDescription& description, std::string job_id,
              Fleet::Options fleet, Console& console, Continuity continuity, Listeners listeners);

  /// Stamps the event with the time, and carries out what the job then asks for.
  void Tell(event::Event event);

  void PassSignal(int signal);
  void OnConsoleRoom() { fleet_.ReleaseOutput(); }

  /// Pauses or resumes the ranks and their leases, and calls back once the agents know. Does
  /// nothing when the job is over.
  void Suspend(bool suspended, std::function<void()> done);

  /// The job so far.
  [[nodiscard]] v1::Report Snapshot();

  [[nodiscard]] Surveys& GetSurveys() { return surveys_; }
  [[nodiscard]] DebugSessions& GetDebugSessions() { return debug_sessions_; }

 private:
  /// What a replay has found begun, and cannot do itself.
  struct Unfinished {
    std::optional<action::FindRendezvous> search;
    std::optional<action::ReadStacks> stacks;
    bool may_be_suspended = false;
    bool is_over = false;
  };

  static constexpr const char* kLostStdin =
      "it reads the standard input of a dslaunch that is gone; let it read a file by name";

  [[nodiscard]] bool IsReplaying() const { return journal_ != nullptr && journal_->IsReplaying(); }
  [[nodiscard]] std::uint64_t FirstQuestion() const {
    return journal_ == nullptr ? 0 : journal_->FirstNumber();
  }
  void Resume();
  void Relive(internal::Record& record);
  void CarryOn();
  void Abort(const std::string& why);
  /// A successor gives the agents a moment to find it, or they would not hear of the end.
  void ConcludeWhenFound();

  [[nodiscard]] v1::Report MakeReport() const;
  [[nodiscard]] DebugSessions::Events DebugEvents();
  [[nodiscard]] std::unique_ptr<StdinRelay> MakeStdinRelay();
  [[nodiscard]] Clock::time_point JobTime(Clock::time_point time) const {
    return Clock::time_point(time - began_at_);
  }

  void OnAdmitted(NodeId node, const v1::Greeting& agent);
  void OnMessage(NodeId node, v1::FromAgent& message);
  void Hear(NodeId node, v1::FromAgent& message);
  void OnLost(NodeId node, const std::string& reason);
  void OnRendezvous(std::uint64_t search, Rendezvous found);
  void OnFaults(std::map<NodeId, NodeFault> faults);

  void PassProgressOn(const v1::FromAgent& message) const;
  void Announce(v1::Happening::Kind kind, const std::string& text);

  void Act(const action::List& actions);
  void Do(const action::FindRendezvous& action);
  void Do(const action::StartRanks& action);
  void Do(const action::StopRanks& action);
  void Do(const action::ReadStacks& action);
  void Do(const action::DropNode& action);
  void Do(const action::RetryNode& action) { fleet_.Retry(action.node); }
  void Do(const action::CheckNodes& action);
  static void Do(const action::Say& action);
  static void Do(const action::Warn& action);
  void Do(const action::AnnounceStall& action);
  void Do(const action::AnnounceRestart& action);
  void Do(const action::HintAtSilence& action);
  void Do(const action::Finish& action);
  void Conclude();

  boost::asio::io_context* io_;
  const JobDescription* description_;
  std::string job_id_;
  Console* console_;
  Listeners listeners_;
  Journal* journal_;
  Recruiter* recruiter_;
  Scribe scribe_;
  Unfinished unfinished_;
  Clock::time_point began_at_;
  Clock::time_point resumed_at_;
  NodeDirectory nodes_;
  Job job_;
  Timer job_deadline_;
  std::uint64_t search_number_ = 0;
  std::optional<RendezvousSearch> search_;
  Rendezvous rendezvous_;
  Fleet fleet_;
  Surveys surveys_;
  DebugSessions debug_sessions_;
  KitRelay kits_;
  std::unique_ptr<StdinRelay> stdin_;
  std::optional<AttemptService> attempt_;
};

}  // namespace dslaunch
