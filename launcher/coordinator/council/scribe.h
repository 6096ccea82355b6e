#pragma once

#include <cstddef>

#include "launcher/coordinator/attempt_service.h"
#include "launcher/coordinator/council/journal.h"
#include "launcher/coordinator/fleet.h"
#include "launcher/coordinator/rendezvous.h"
#include "launcher/model/job/job.h"

namespace dslaunch {

/// Knows what a successor needs in the journal, and how links and the store are set up from it.
/// Without a journal it notes nothing.
class Scribe {
 public:
  Scribe(Journal* journal, Fleet* fleet) : journal_(journal), fleet_(fleet) {}

  void NoteAdmission(NodeId node, const v1::Greeting& agent);
  void NoteMessage(NodeId node, const v1::FromAgent& message);
  void NoteLoss(NodeId node);
  void NoteEvent(Job& job, event::Event event);
  void NoteRendezvous(const Rendezvous& rendezvous);
  void NoteSuspension(bool suspended);

  /// The node will not send that message again.
  void Recall(const internal::Record::Heard& heard);
  [[nodiscard]] bool HasFedStdin() const { return has_fed_stdin_; }

  /// `attempt` is null before the first.
  [[nodiscard]] internal::Record SumUpStore(AttemptService* attempt, std::size_t node_count);
  void RestoreStore(AttemptService* attempt, const internal::Record::StoreSummary& summary);

 private:
  void Add(internal::Record record);

  Journal* journal_;
  Fleet* fleet_;
  bool has_fed_stdin_ = false;
};

}  // namespace dslaunch
