// The coordinator's side of its journal: what it notes there, and how a successor carries on.
#include "launcher/coordinator/coordinator.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/packing.h"

namespace dslaunch {
namespace {

Lane LaneOf(const v1::FromAgent& message) {
  if (message.has_store_request()) return Lane::kStore;
  return message.has_output_end() || message.has_input_taken() ? Lane::kLogs : Lane::kControl;
}

}  // namespace

void Coordinator::Resume() {
  journal_->WriteWith([this](auto done) { console_->WhenWritten(false, std::move(done)); });
  journal_->SumUpWith([this] { return SumUpStore(); });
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
    case internal::Record::kHeard: {
      internal::Record::Heard& heard = *record.mutable_heard();
      if (const Lane lane = LaneOf(heard.message()); lane != Lane::kLogs) {
        fleet_.LinkOf(heard.node())->ResumeAfter(lane, heard.sequence());
      }
      has_fed_stdin_ = has_fed_stdin_ || heard.message().has_input_taken();
      Hear(heard.node(), *heard.mutable_message());
      break;
    }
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
      RestoreStore(record.store_summary());
      break;
    case internal::Record::kSuspended:
      unfinished_.is_suspended = record.suspended();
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
  if (unfinished.is_suspended) Suspend(false, [] {});
  if (job_.Latest() == nullptr) {
    Abort("its launcher was killed or lost before it began");
    return;
  }
  if (has_fed_stdin_) Abort(kLostStdin);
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

void Coordinator::NoteAdmission(NodeId node, const v1::Greeting& agent) {
  internal::Record record;
  record.mutable_admitted()->set_node(node);
  *record.mutable_admitted()->mutable_agent() = agent;
  journal_->Add(std::move(record));
  recruiter_->OnAdmitted(node);
}

void Coordinator::NoteLoss(NodeId node) {
  internal::Record record;
  record.set_lost(node);
  journal_->Add(std::move(record));
}

void Coordinator::NoteSuspension(bool suspended) {
  journal_->SetPaused(suspended);
  internal::Record record;
  record.set_suspended(suspended);
  journal_->Add(std::move(record));
}

void Coordinator::NoteMessage(NodeId node, const v1::FromAgent& message) {
  // Each of these matters only to this coordinator, or reaches the journal as an event.
  const bool is_fleeting = message.question() != 0 || message.has_output() ||
                           message.has_output_end() || message.has_activity() ||
                           message.has_asking() || message.has_debugger_news() ||
                           (message.has_input_taken() && std::exchange(has_fed_stdin_, true));
  if (is_fleeting) return;
  internal::Record record;
  record.mutable_heard()->set_node(node);
  record.mutable_heard()->set_sequence(fleet_.LinkOf(node)->Received(LaneOf(message)));
  *record.mutable_heard()->mutable_message() = message;
  journal_->Add(std::move(record));
}

void Coordinator::NoteEvent(event::Event event) {
  for (event::Event& kept : job_.Sift(std::move(event))) {
    internal::Record record;
    *record.mutable_event() = std::move(kept);
    journal_->Add(std::move(record));
  }
}

void Coordinator::NoteRendezvous() {
  internal::Record record;
  record.set_rendezvous(Pack(rendezvous_));
  journal_->Add(std::move(record));
}

internal::Record Coordinator::SumUpStore() {
  internal::Record record;
  internal::Record::StoreSummary& summary = *record.mutable_store_summary();
  if (attempt_) {
    summary.set_attempt(attempt_->Number());
    summary.set_store(attempt_->SaveStore());
  }
  for (NodeId node = 0; node < nodes_.Hosts().size(); ++node) {
    const Link* link = fleet_.LinkOf(node);
    if (link == nullptr || link->Received(Lane::kStore) == 0) continue;
    internal::Record::StoreSummary::Node& entry = *summary.add_nodes();
    entry.set_node(node);
    entry.set_sequence(link->Received(Lane::kStore));
    for (v1::FromCoordinator& reply : link->Undelivered(Lane::kStore)) {
      *entry.add_undelivered() = std::move(reply);
    }
  }
  return record;
}

void Coordinator::RestoreStore(const internal::Record::StoreSummary& summary) {
  if (attempt_ && attempt_->Number() == summary.attempt()) attempt_->LoadStore(summary.store());
  for (const internal::Record::StoreSummary::Node& entry : summary.nodes()) {
    fleet_.LinkOf(entry.node())->ResumeAfter(Lane::kStore, entry.sequence());
    for (const v1::FromCoordinator& reply : entry.undelivered()) {
      fleet_.Send(entry.node(), Lane::kStore, reply);
    }
  }
}

}  // namespace dslaunch
