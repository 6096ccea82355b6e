#include "launcher/coordinator/council/scribe.h"

#include <utility>

#include "launcher/base/packing.h"

namespace dslaunch {
namespace {

Lane LaneOf(const v1::FromAgent& message) {
  if (message.has_store_request()) return Lane::kStore;
  return message.has_output_end() || message.has_input_taken() ? Lane::kLogs : Lane::kControl;
}

}  // namespace

void Scribe::NoteAdmission(NodeId node, const v1::Greeting& agent) {
  internal::Record record;
  record.mutable_admitted()->set_node(node);
  *record.mutable_admitted()->mutable_agent() = agent;
  Add(std::move(record));
}

void Scribe::NoteLoss(NodeId node) {
  internal::Record record;
  record.set_lost(node);
  Add(std::move(record));
}

void Scribe::NoteSuspension(bool suspended) {
  if (journal_ != nullptr) journal_->SetPaused(suspended);
  internal::Record record;
  record.set_suspended(suspended);
  Add(std::move(record));
}

void Scribe::NoteMessage(NodeId node, const v1::FromAgent& message) {
  if (journal_ == nullptr) return;
  // Each of these matters only to this coordinator, or reaches the journal as an event.
  const bool is_fleeting = message.question() != 0 || message.has_output() ||
                           message.has_output_end() || message.has_activity() ||
                           message.has_asking() || message.has_debugger_news() ||
                           (message.has_input_taken() && std::exchange(has_fed_stdin_, true));
  if (is_fleeting) return;
  internal::Record record;
  record.mutable_heard()->set_node(node);
  record.mutable_heard()->set_sequence(fleet_->LinkOf(node)->Received(LaneOf(message)));
  *record.mutable_heard()->mutable_message() = message;
  Add(std::move(record));
}

void Scribe::NoteEvent(Job& job, event::Event event) {
  if (journal_ == nullptr) return;
  const bool is_ending = event.has_stop_signal() || event.has_abort() || job.IsPastTimeout();
  for (event::Event& kept : job.Sift(std::move(event))) {
    internal::Record record;
    *record.mutable_event() = std::move(kept);
    Add(std::move(record));
  }
  if (is_ending) journal_->NoteEnding();
}

void Scribe::NoteRendezvous(const Rendezvous& rendezvous) {
  if (journal_ == nullptr) return;
  internal::Record record;
  record.set_rendezvous(Pack(rendezvous));
  Add(std::move(record));
}

void Scribe::Recall(const internal::Record::Heard& heard) {
  if (const Lane lane = LaneOf(heard.message()); lane != Lane::kLogs) {
    fleet_->LinkOf(heard.node())->ResumeAfter(lane, heard.sequence());
  }
  has_fed_stdin_ = has_fed_stdin_ || heard.message().has_input_taken();
}

internal::Record Scribe::SumUpStore(AttemptService* attempt, std::size_t node_count) {
  internal::Record record;
  internal::Record::StoreSummary& summary = *record.mutable_store_summary();
  if (attempt != nullptr) {
    summary.set_attempt(attempt->Number());
    summary.set_store(attempt->SaveStore());
  }
  for (NodeId node = 0; node < node_count; ++node) {
    const Link* link = fleet_->LinkOf(node);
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

void Scribe::RestoreStore(AttemptService* attempt, const internal::Record::StoreSummary& summary) {
  if (attempt != nullptr && attempt->Number() == summary.attempt())
    attempt->LoadStore(summary.store());
  for (const internal::Record::StoreSummary::Node& entry : summary.nodes()) {
    fleet_->LinkOf(entry.node())->ResumeAfter(Lane::kStore, entry.sequence());
    for (const v1::FromCoordinator& reply : entry.undelivered()) {
      fleet_->Send(entry.node(), Lane::kStore, reply);
    }
  }
}

void Scribe::Add(internal::Record record) {
  if (journal_ != nullptr) journal_->Add(std::move(record));
}

}  // namespace dslaunch
