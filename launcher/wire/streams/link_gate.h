#pragma once

#include <cstdint>
#include <functional>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

/// Each coordinator numbers its packets and questions above all of its predecessors'.
inline constexpr unsigned kEpochShift = 40;

/// What keeps a coordinator from telling its agents anything that a successor would not know. It
/// may go ahead and decide; its links hold the orders and acknowledgements back.
class LinkGate {
 public:
  LinkGate() = default;
  LinkGate(const LinkGate&) = delete;
  LinkGate& operator=(const LinkGate&) = delete;
  virtual ~LinkGate() = default;

  /// Adds the job's lineage and this coordinator's epoch.
  virtual void Introduce(v1::Greeting& greeting) const = 0;
  /// What this coordinator's numbers count up from.
  [[nodiscard]] virtual std::uint64_t FirstNumber() const = 0;

  /// Whether it is certain that there is no successor yet. No lease is renewed otherwise.
  [[nodiscard]] virtual bool IsInOffice() const = 0;

  /// It is ending the job without the council, and holds nothing back any more. An agent must hear
  /// of that before any order.
  [[nodiscard]] virtual bool IsAlone() const = 0;

  // These call back in order, perhaps at once, and only in office or alone.
  /// Any successor will know all that has happened so far.
  virtual void WhenCommitted(std::function<void()> done) = 0;
  /// And the output so far has been written.
  virtual void WhenStored(std::function<void()> done) = 0;

  /// The number of the journal's record that is being acted on, or 0.
  [[nodiscard]] virtual std::uint64_t Cause() const = 0;
  [[nodiscard]] virtual bool IsReplaying() const = 0;
};

/// Completes our greeting. Returns false if the agent is another coordinator's, or may be by now.
[[nodiscard]] inline bool Introduce(const LinkGate* gate, const v1::Greeting& agent,
                                    v1::Greeting& ours) {
  if (gate != nullptr) gate->Introduce(ours);
  return (gate == nullptr || gate->IsInOffice()) && agent.epoch() <= ours.epoch() &&
         (agent.lineage().empty() || agent.lineage() == ours.lineage());
}

}  // namespace dslaunch
