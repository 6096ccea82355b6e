#include "launcher/coordinator/coordinator.h"

#include <absl/strings/str_replace.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/packing.h"
#include "launcher/base/text.h"
#include "launcher/coordinator/node_reports.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {
namespace {

/// One thread on rank 0's node answers a whole wave of nodes, at each of its addresses.
Duration ProbeTimeout(std::size_t node_count) {
  return std::chrono::seconds(10) + Duration(4 * node_count);
}

std::string Indented(const std::string& text) {
  return absl::StrReplaceAll(text, {{"\n", "\n  "}});
}

}  // namespace

Coordinator::Coordinator(boost::asio::io_context& io, const JobDescription& description,
                         std::string job_id, Fleet::Options fleet, Console& console,
                         Continuity continuity, Listeners listeners)
    : io_(&io),
      description_(&description),
      job_id_(std::move(job_id)),
      console_(&console),
      listeners_(std::move(listeners)),
      journal_(continuity.journal),
      recruiter_(continuity.recruiter),
      scribe_(journal_, &fleet_),
      began_at_(journal_ == nullptr ? Clock::now() : journal_->BeganAt()),
      nodes_(description),
      job_(PolicyOf(description), nodes_.Hosts()),
      job_deadline_(io),
      fleet_(io, std::move(fleet),
             {.on_admitted = [this](NodeId node, const auto& agent) { OnAdmitted(node, agent); },
              .on_message = [this](NodeId node, auto& message) { OnMessage(node, message); },
              .on_lost = [this](NodeId node, const std::string& reason) { OnLost(node, reason); }}),
      surveys_(io, fleet_, job_, FirstQuestion()),
      debug_sessions_(io, job_id_, console, DebugEvents()),
      kits_([this](NodeId node, v1::FromCoordinator message) {
        fleet_.Send(node, Lane::kControl, std::move(message));
      }),
      stdin_(MakeStdinRelay()) {
  if (journal_ != nullptr) Resume();
  Tell({});
}

void Coordinator::Tell(event::Event event) {
  if (IsReplaying()) return;  // The journal has the event itself.
  const Journal::Scope scope(journal_);
  const Clock::time_point now = Clock::now();
  event.set_time(event::Ticks(JobTime(now)));
  event.set_awake_since(event::Ticks(JobTime(std::max(fleet_.AwakeSince(now), resumed_at_))));
  const action::List actions = job_.Apply(event);
  scribe_.NoteEvent(job_, std::move(event));
  Act(actions);
  if (const auto deadline = job_.NextDeadline()) {
    job_deadline_.StartAt(began_at_ + deadline->time_since_epoch(), [this] { Tell({}); });
  }
}

void Coordinator::Act(const action::List& actions) {
  for (const action::Action& action : actions) {
    std::visit([this](const auto& chosen) { this->Do(chosen); }, action);
  }
}

void Coordinator::PassSignal(int signal) {
  v1::FromCoordinator message;
  message.mutable_signal_ranks()->set_signal(signal);
  fleet_.SendToAll(message);
}

void Coordinator::Suspend(bool suspended, std::function<void()> done) {
  if (fleet_.IsDismissed()) return;
  stdin_->OnSuspended(suspended);
  scribe_.NoteSuspension(suspended);
  v1::FromCoordinator message;
  message.mutable_suspend()->set_suspended(suspended);
  fleet_.SendToAll(message);
  if (suspended) {
    fleet_.WhenDelivered(std::chrono::seconds(2), std::move(done));
  } else {
    resumed_at_ = Clock::now();
    done();
  }
}

v1::Report Coordinator::Snapshot() {
  Tell({});
  return MakeReport();
}

v1::Report Coordinator::MakeReport() const {
  v1::Report report = job_.MakeReport();
  report.set_job_id(job_id_);
  if (journal_ != nullptr) {
    report.mutable_takeovers()->Assign(journal_->Takeovers().begin(), journal_->Takeovers().end());
  }
  return report;
}

DebugSessions::Events Coordinator::DebugEvents() {
  const auto send = [this](NodeId node, v1::DebuggerKeys keys) {
    v1::FromCoordinator message;
    message.set_attempt(attempt_->Number());
    *message.mutable_debugger_keys() = std::move(keys);
    fleet_.Send(node, Lane::kLogs, std::move(message));
  };
  const auto tell = [this](event::Event::Debugging debugging) {
    event::Event event;
    event.set_debugging(debugging);
    Tell(std::move(event));
  };
  return {.send = send, .on_debugging = tell};
}

std::unique_ptr<StdinRelay> Coordinator::MakeStdinRelay() {
  const auto send = [this](NodeId node, v1::Input input) {
    v1::FromCoordinator message;
    message.set_attempt(attempt_->Number());
    *message.mutable_input() = std::move(input);
    fleet_.Send(node, Lane::kLogs, std::move(message));
  };
  if (journal_ != nullptr && journal_->Epoch() > 1 && journal_->GetCharter().has_stdin()) {
    return MakeLostRelay([this] { Abort(kLostStdin); });
  }
  if (!description_->stdin_rank || ::isatty(STDIN_FILENO) == 0) return MakeStreamRelay(*io_, send);
  return MakeKeyboardRelay(*io_, *console_, debug_sessions_, description_->names_stdin_rank, send);
}

void Coordinator::OnAdmitted(NodeId node, const v1::Greeting& agent) {
  const Journal::Scope scope(journal_);
  scribe_.NoteAdmission(node, agent);
  if (recruiter_ != nullptr) recruiter_->OnAdmitted(node);
  v1::FromCoordinator message;
  v1::Prepare& prepare = *message.mutable_prepare();
  if (const auto options = RestartOptionsOf(*description_)) *prepare.mutable_restarts() = *options;
  if (description_->HasOwnCommand(node)) {
    nodes_.OnJoined(node, agent);
  } else {
    *prepare.mutable_setup() = description_->SetupFor(node, fleet_.IsLocal(node));
  }
  prepare.set_host(nodes_.Hosts()[node]);
  prepare.set_is_replaceable(PolicyOf(*description_).outlives_nodes);
  if (fleet_.IsRetried(node)) prepare.set_returns_to_job(job_id_);
  spdlog::debug("the agent on {} has connected", nodes_.Hosts()[node]);
  fleet_.Send(node, Lane::kControl, std::move(message));
}

void Coordinator::OnMessage(NodeId node, v1::FromAgent& message) {
  const Journal::Scope scope(journal_);
  if (journal_ != nullptr && message.has_output_end()) {
    // Once the attempt is over, a successor would take none of its output.
    console_->WhenWritten(true, [this, node, message]() mutable { Hear(node, message); });
    return;
  }
  scribe_.NoteMessage(node, message);
  Hear(node, message);
}

void Coordinator::Hear(NodeId node, v1::FromAgent& message) {
  // An abandoned search must not conclude: its probes may fail for a master that has gone.
  if (!job_.AwaitsSearch(search_number_)) search_.reset();
  const std::string& host = nodes_.Hosts()[node];
  const bool is_for_search = search_ && message.question() == FirstQuestion() + search_number_;
  const bool is_for_attempt = attempt_ && message.attempt() == attempt_->Number();
  if (message.has_ready()) {
    nodes_.OnReady(node, message.ready());
    kits_.OnReady(node);
  }
  if (recruiter_ != nullptr) recruiter_->OnMessage(node, host, message);
  if (message.has_trouble()) {
    OnFaults({{node,
               {.reason = message.trouble().reason(),
                .exit_code = std::max(message.trouble().exit_status(), 1)}}});
  } else if (message.has_listening() && is_for_search) {
    search_->OnListening(node, message.listening());
  } else if (message.has_probed() && is_for_search) {
    search_->OnProbed(node, message.probed());
  } else if (message.has_torch_store_warning()) {
    spdlog::warn("{}", message.torch_store_warning());
  } else if (message.has_restart_kit()) {
    kits_.OnKit(std::move(*message.mutable_restart_kit()));
  } else if (message.has_surveyed()) {
    surveys_.OnAnswer(node, message.question(), message.surveyed());
  } else if (message.has_appointed()) {
    return;
  } else if (!is_for_attempt || attempt_->Serve(node, host, message)) {
    if (is_for_attempt) PassProgressOn(message);
    event::Event said = event::NodeSaid(node, host, std::move(message));
    if (const auto seat = nodes_.WantedSeat(node)) said.mutable_node_said()->set_wanted_seat(*seat);
    said.mutable_node_said()->set_may_return(fleet_.CanRetry(node));
    Tell(std::move(said));
  }
}

void Coordinator::OnLost(NodeId node, const std::string& reason) {
  const Journal::Scope scope(journal_);
  scribe_.NoteLoss(node);
  OnFaults({{node, {.reason = reason, .exit_code = exit_status::kLauncher, .is_lost = true}}});
}

void Coordinator::OnRendezvous(std::uint64_t search, Rendezvous found) {
  if (search != search_number_) return;
  const Journal::Scope scope(journal_);
  rendezvous_ = std::move(found);
  if (!rendezvous_.warning.empty()) spdlog::warn("{}", rendezvous_.warning);
  scribe_.NoteRendezvous(rendezvous_);
  Tell(event::RendezvousFound(search));
}

void Coordinator::OnFaults(std::map<NodeId, NodeFault> faults) {
  for (auto& [node, fault] : faults) {
    fault.host = nodes_.Hosts()[node];
    fault.may_return = fleet_.CanRetry(node);
    fault.ranks_gone_at = JobTime(fleet_.RanksGoneAt(node));
  }
  Tell(event::Faults(faults));
}

void Coordinator::PassProgressOn(const v1::FromAgent& message) const {
  if (IsReplaying()) return;
  for (const auto& [rank, progress] : message.activity().progress()) {
    listeners_.on_progress(rank, progress);
  }
  if (const v1::RankEnded& end = message.rank_ended(); end.has_progress()) {
    listeners_.on_progress(end.rank(), end.progress());
  }
}

void Coordinator::Announce(v1::Happening::Kind kind, const std::string& text) {
  if (IsReplaying()) return;
  v1::Happening happening;
  happening.set_kind(kind);
  happening.set_text(text);
  auto tell = std::bind_front(listeners_.on_happening, std::move(happening), MakeReport());
  if (journal_ == nullptr) {
    tell();
  } else {
    journal_->WhenCommitted(std::move(tell));  // One that is cut off sees failures everywhere.
  }
}

void Coordinator::Resume() {
  journal_->WriteWith([this](auto done) { console_->WhenWritten(false, std::move(done)); });
  journal_->SumUpWith([this] {
    return scribe_.SumUpStore(attempt_ ? &*attempt_ : nullptr, nodes_.Hosts().size());
  });
  if (journal_->Epoch() > 1) {
    console_->SetMuted(true);
    journal_->Replay(std::bind_front(&Coordinator::Relive, this));
    console_->SetMuted(false);
    resumed_at_ = Clock::now();
  }
  recruiter_->Start({.send =
                         [this](NodeId node, v1::FromCoordinator message) {
                           fleet_.Send(node, Lane::kControl, std::move(message));
                         },
                     .send_to_all = [this](const auto& message) { fleet_.SendToAll(message); }});
  if (journal_->Epoch() > 1) CarryOn();
}

void Coordinator::Relive(internal::Record& record) {
  switch (record.body_case()) {
    case internal::Record::kAdmitted:
      fleet_.Readmit(record.admitted().node(), record.admitted().agent());
      break;
    case internal::Record::kLost:
      fleet_.Lose(record.lost(), "");
      break;
    case internal::Record::kHeard:
      scribe_.Recall(record.heard());
      Hear(record.heard().node(), *record.mutable_heard()->mutable_message());
      break;
    case internal::Record::kEvent:
      if (record.event().has_stacks_read()) unfinished_.stacks.reset();
      Act(job_.Apply(record.event()));
      break;
    case internal::Record::kRendezvous:
      Unpack(record.rendezvous(), rendezvous_);
      break;
    case internal::Record::kStoreDeadline:
      if (attempt_) attempt_->AdvanceStore();
      break;
    case internal::Record::kStoreSummary:
      scribe_.RestoreStore(attempt_ ? &*attempt_ : nullptr, record.store_summary());
      break;
    case internal::Record::kSuspended:
      unfinished_.may_be_suspended = true;  // The order to resume may never have left.
      break;
    default:
      break;
  }
}

void Coordinator::CarryOn() {
  const v1::Takeover& takeover = journal_->Takeovers().back();
  spdlog::warn("the job's coordinator on {} is gone; a new one on {} has taken over",
               takeover.previous_host(), takeover.host());
  const Unfinished unfinished = std::exchange(unfinished_, {});
  if (unfinished.is_over) {
    Do(action::Finish{});
    return;
  }
  if (unfinished.may_be_suspended) Suspend(false, [] {});
  if (job_.Latest() == nullptr) {
    Abort("its launcher was killed or lost before it began");
    return;
  }
  if (scribe_.HasFedStdin()) Abort(kLostStdin);
  if (unfinished.search) Do(*unfinished.search);
  if (unfinished.stacks) Do(*unfinished.stacks);
  event::Event event;
  event.set_debugging(event::Event::NO_SESSION);
  Tell(std::move(event));
}

void Coordinator::Abort(const std::string& why) {
  Tell(event::Abort(MakeFailure(v1::Cause::LAUNCHER, exit_status::kLauncher, why)));
}

void Coordinator::ConcludeWhenFound() {
  constexpr Duration kPatience = std::chrono::seconds(2);
  if (journal_->Epoch() == 1 || fleet_.AreAllConnected() ||
      Clock::now() > resumed_at_ + kPatience) {
    Conclude();
  } else {
    job_deadline_.StartAfter(Duration(20), [this] { ConcludeWhenFound(); });
  }
}

void Coordinator::Do(const action::FindRendezvous& action) {
  for (const std::string& notice : nodes_.TakeNotices()) spdlog::info("{}", notice);
  if (recruiter_ != nullptr) recruiter_->Convene();
  if (IsReplaying()) {
    unfinished_.search = action;
    return;
  }
  search_number_ = action.search;
  const bool share_loopback = nodes_.ShareLoopback(action.members);
  search_.emplace(
      RendezvousSearch::Options{
          .members = action.members,
          .share_loopback = share_loopback,
          .credential = share_loopback ? "" : Credential::Generate()->Serialize(),
          .probe_timeout = std::min(
              ProbeTimeout(std::min<std::size_t>(action.members.size(), description_->fan_out)),
              description_->timeouts.start / 2),
          .wave_size = description_->fan_out,
          // The user's address is that of the first node, and no use once rank 0 has moved.
          .master_address = action.members.front().node == 0 ? description_->master_address : "",
          .master_port = description_->master_port,
          .interface = description_->interface},
      RendezvousSearch::Events{
          .send =
              [this](NodeId node, v1::FromCoordinator message) {
                message.set_question(FirstQuestion() + search_number_);
                fleet_.Send(node, Lane::kControl, std::move(message));
              },
          .on_found =
              [this](Rendezvous found) {
                if (recruiter_ == nullptr || attempt_) {
                  OnRendezvous(search_number_, std::move(found));
                } else {
                  recruiter_->WhenSeated(std::bind_front(&Coordinator::OnRendezvous, this,
                                                         search_number_, std::move(found)));
                }
              },
          .on_failed =
              [this](std::map<NodeId, NodeFault> faults) { OnFaults(std::move(faults)); }});
}

void Coordinator::Do(const action::StartRanks& action) {
  kits_.OnStart(action.members);
  unfinished_.search.reset();
  attempt_.emplace(AttemptService::Means{.io = io_,
                                         .description = description_,
                                         .fleet = &fleet_,
                                         .console = console_,
                                         .input = stdin_.get(),
                                         .debug_sessions = &debug_sessions_,
                                         .journal = journal_},
                   job_id_, action, rendezvous_);
  Announce(action.attempt == 1 ? v1::Happening::START : v1::Happening::RESTART, "");
}

void Coordinator::Do(const action::StopRanks& action) {
  unfinished_.stacks.reset();
  if (attempt_) attempt_->Stop(action);
}

void Coordinator::Do(const action::DropNode& action) {
  fleet_.Drop(action.node);
  if (recruiter_ != nullptr) recruiter_->OnDropped(action.node);
}

void Coordinator::Do(const action::ReadStacks& action) {
  if (IsReplaying()) {
    unfinished_.stacks = action;
    return;
  }
  surveys_.Ask(action.kind, [this, action](const v1::Surveyed& found) {
    event::Event event;
    event.mutable_stacks_read()->set_attempt(action.attempt);
    event.mutable_stacks_read()->set_kind(action.kind);
    *event.mutable_stacks_read()->mutable_found() = found;
    Tell(std::move(event));
  });
}

void Coordinator::Do(const action::CheckNodes& action) {
  v1::FromCoordinator message;
  message.set_question(action.question);
  message.mutable_check_health();
  message.set_attempt(action.running);
  for (const NodeId node : action.nodes) fleet_.Send(node, Lane::kControl, message);
}

void Coordinator::Do(const action::Say& action) { spdlog::info("{}", Indented(action.text)); }

void Coordinator::Do(const action::Warn& action) { spdlog::warn("{}", Indented(action.text)); }

void Coordinator::Do(const action::AnnounceStall& action) {
  spdlog::warn("{}", Indented(action.text));
  Announce(v1::Happening::STALL, action.text);
}

void Coordinator::Do(const action::AnnounceRestart& action) {
  const v1::Cause& cause = action.attempt.cause();
  std::string text = fmt::format("attempt {} ended: {}", action.attempt.attempt(), cause.message());
  if (!cause.last_lines().empty()) text += "\n| " + *cause.last_lines().rbegin();
  text = Indented(text + "\n" + action.next);
  spdlog::warn("{}", text);
  if (cause.kind() != v1::Cause::RESIZE) Announce(v1::Happening::FAILURE, action.next);
  if (description_->method != LaunchMethod::kJoin) return;
  v1::FromCoordinator message;
  message.set_announcement(text);
  fleet_.SendToAll(message);
}

void Coordinator::Do(const action::HintAtSilence& action) {
  const std::string text =
      "no rank has printed or reported progress for " + FormatDuration(action.silence);
  spdlog::info(
      "{}; `dslaunch stacks {}` shows where they are, and --hang-timeout ends a job that stays "
      "silent",
      text, job_id_);
  Announce(v1::Happening::STALL, text);
}

void Coordinator::Do(const action::Finish& /*action*/) {
  if (journal_ == nullptr) {
    Conclude();
  } else if (IsReplaying()) {
    unfinished_.is_over = true;
  } else {
    recruiter_->Stop();
    journal_->WhenCommitted([this] { ConcludeWhenFound(); });
  }
}

void Coordinator::Conclude() {
  debug_sessions_.Close();
  stdin_->Disconnect();
  const v1::Report report = MakeReport();
  const NodeReports reports(
      report, job_.Latest() == nullptr ? std::vector<Member>() : job_.Latest()->Members());
  fleet_.Dismiss(
      [&](NodeId node) {
        v1::Dismiss dismissal;
        if (description_->HasOwnCommand(node)) *dismissal.mutable_report() = reports.For(node);
        return dismissal;
      },
      [this, report] { listeners_.on_finished(report); });
}

}  // namespace dslaunch
