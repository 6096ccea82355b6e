#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "launcher/coordinator/council/chamber.h"
#include "launcher/wire/streams/link_gate.h"

namespace dslaunch {

/// The leading coordinator's record of what has happened, from which a successor carries on. What
/// one turn of the loop adds is committed together.
class Journal final : public LinkGate {
 public:
  /// While one lives, records and the orders that follow share a cause. Null is for no journal.
  class Scope {
   public:
    explicit Scope(Journal* journal);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Journal* journal_;
  };

  /// Those that it holds are its predecessors'. The chamber must lead, and outlive it.
  Journal(boost::asio::io_context& io, Chamber& chamber, std::string job_id,
          Clock::time_point began_at);

  // What the records say of the job as a whole.
  [[nodiscard]] const internal::Charter& GetCharter() const { return charter_; }
  [[nodiscard]] const std::vector<v1::Takeover>& Takeovers() const { return takeovers_; }
  [[nodiscard]] std::uint64_t Epoch() const { return takeovers_.size() + 1; }
  [[nodiscard]] Clock::time_point BeganAt() const { return began_at_; }

  /// Stamps it with its time and cause. Does nothing during a replay.
  void Add(internal::Record record);
  /// Now, and not at the end of the turn.
  void Propose();
  /// From the next record on, the council takes silence for a pause.
  void SetPaused(bool is_paused) { council_->SetPaused(is_paused, Clock::now()); }
  /// Call when the council may have moved on.
  void Review();

  /// The job must end, whether or not that can be committed: a stop signal, or --timeout.
  void NoteEnding() const { on_ending_(); }
  void OnEnding(std::function<void()> react) { on_ending_ = std::move(react); }
  /// Opens the gate for good. Only for a job that will have no further attempt.
  void GoAlone();
  [[nodiscard]] bool IsAllCommitted() const { return committed_ == added_; }

  void Replay(const std::function<void(internal::Record&)>& act);
  /// The job's time: that of the present cause, if there is one.
  [[nodiscard]] Clock::time_point Now() const;

  /// Asked for a StoreSummary whenever the store's records have outgrown the last one.
  void SumUpWith(std::function<internal::Record()> sum_up) { sum_up_ = std::move(sum_up); }
  /// How WhenStored learns that the output so far has been written.
  void WriteWith(std::function<void(std::function<void()>)> when_written) {
    when_written_ = std::move(when_written);
  }

  void Introduce(v1::Greeting& greeting) const override;
  [[nodiscard]] std::uint64_t FirstNumber() const override { return (Epoch() - 1) << kEpochShift; }
  [[nodiscard]] bool IsInOffice() const override;
  [[nodiscard]] bool IsAlone() const override { return is_alone_; }
  void WhenCommitted(std::function<void()> done) override;
  void WhenStored(std::function<void()> done) override;
  [[nodiscard]] std::uint64_t Cause() const override { return cause_; }
  [[nodiscard]] bool IsReplaying() const override { return is_replaying_; }

 private:
  struct Waiter {
    std::uint64_t records;  ///< How many of ours must be committed.
    std::function<void()> done;
  };
  struct Proposal {
    std::uint64_t records;
    std::uint64_t index;
  };

  void Note(const internal::Record& record);
  /// Whether what follows from so many of our records may be told.
  [[nodiscard]] bool MayTell(std::uint64_t records) const;

  Council* council_;
  std::string job_id_;
  Clock::time_point began_at_;
  internal::Charter charter_;
  std::vector<v1::Takeover> takeovers_;
  std::function<internal::Record()> sum_up_;
  std::function<void(std::function<void()>)> when_written_;
  std::function<void()> on_ending_;
  bool is_alone_ = false;

  int scopes_ = 0;
  std::uint64_t cause_ = 0;
  std::uint64_t last_cause_ = 0;
  Clock::time_point caused_at_;
  bool is_replaying_ = false;

  std::vector<internal::Entry> unproposed_;
  Timer end_of_turn_;
  std::uint64_t added_ = 0;
  std::uint64_t committed_ = 0;
  std::deque<Proposal> proposals_;
  std::deque<Waiter> waiters_;
  std::size_t passing_bytes_ = 0;
  std::size_t summary_bytes_ = 0;
};

}  // namespace dslaunch
